//! Bodies that are read within the attempt.

use crate::prelude::*;

async fn a_truncated_or_stalled_body_is_retried<C: TestClient>() {
    let build_reply = || ok(generate_bytes(1, 100_000));
    let server = Server::script([
        build_reply().truncate_at(60_000),
        build_reply().stall_at(10),
        build_reply().chunked().truncate_at(70_000),
        build_reply(),
    ]);
    let client = C::new(build_settings::<C>().buffered().attempt_timeout(SHORT_TIMEOUT));
    assert!(read_body::<C>(client.get(server.url()).await).await == generate_bytes(1, 100_000));
    assert_eq!(server.requests().len(), 4);
}

async fn a_truncated_response_to_a_post_is_an_error_with_the_status<C: TestClient>() {
    let server = Server::script([status(201).body("created").truncate_at(3)]);
    let error = unwrap_error::<C>(
        C::new(build_settings::<C>().buffered()).send(build_post(server.url())).await,
    );
    assert_eq!(
        (error.kind(), error.status().unwrap().as_u16(), server.requests().len()),
        (ErrorKind::Network, 201, 1)
    );
}

async fn a_body_larger_than_max_buffer_is_rejected<C: TestClient>() {
    let client = C::new(build_settings::<C>().buffered().max_buffer(1000));
    let server = Server::script([
        ok(generate_bytes(1, 1000)),
        ok(generate_bytes(1, 1001)).stall_at(1),
        ok(generate_bytes(1, 1001)).chunked(),
    ]);
    assert_eq!(read_body::<C>(client.get(server.url()).await).await.len(), 1000);
    for _ in 0..2 {
        let error = unwrap_error::<C>(client.get(server.url()).await);
        assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("max_buffer"));
    }
    assert_eq!(server.requests().len(), 3);
}

async fn the_final_503_is_buffered_within_the_attempt_timeout<C: TestClient>() {
    let client = C::new(build_settings::<C>().buffered().retries(0).attempt_timeout(SHORT_TIMEOUT));
    let server = Server::script([status(503).body("busy"), status(503).body("busy").stall_at(2)]);
    assert_eq!(read_body::<C>(client.get(server.url()).await).await, "busy");
    assert_eq!(unwrap_error::<C>(client.get(server.url()).await).kind(), ErrorKind::Timeout);
}

async fn the_attempt_timeout_does_not_end_a_body_that_makes_progress<C: TestClient>() {
    let server = Server::script([ok(generate_bytes(1, 15)).paced(1, SHORT_TIMEOUT / 10)]);
    let [buffered, streamed] = [build_settings::<C>().buffered(), build_settings::<C>()]
        .map(|settings| C::new(settings.attempt_timeout(SHORT_TIMEOUT)));
    let read = async |client: &C| read_body::<C>(client.get(server.url()).await).await;
    assert_eq!(
        futures::join!(read(&buffered), read(&streamed)),
        (generate_bytes(1, 15), generate_bytes(1, 15))
    );
    assert_eq!(server.requests().len(), 2);
}

run_on!(all:
    a_truncated_or_stalled_body_is_retried,
    a_truncated_response_to_a_post_is_an_error_with_the_status,
    a_body_larger_than_max_buffer_is_rejected,
    the_final_503_is_buffered_within_the_attempt_timeout,
    the_attempt_timeout_does_not_end_a_body_that_makes_progress,
);
