//! Failover between endpoints, with each adapter's native requests and errors.

use crate::prelude::*;

async fn a_post_fails_over_intact_when_the_connection_is_refused<C: TestClient>() {
    let (closed_port, server) = (Port::closed(), Server::script([ok("done")]));
    let base_urls = [
        format!("http://{}/v1", closed_port.address()),
        format!("http://{}/eu/v2", server.address()),
    ];
    let client = C::new(build_settings::<C>().retries(1).endpoints(base_urls));
    assert_eq!(read_body::<C>(client.send(build_post("orders?page=2")).await).await, "done");
    let requests = server.requests();
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].target, "/eu/v2/orders?page=2");
    assert_eq!(&requests[0].body[..], b"order");
}

async fn a_maybe_applied_post_fails_over_only_with_shared_idempotency_keys<C: StandaloneClient>() {
    for (is_shared, expected_counts) in [(false, [2, 0]), (true, [1, 1])] {
        let servers = [Server::script([reset(), ok("")]), Server::script([ok("")])];
        let settings = build_settings::<C>().endpoints(servers.each_ref().map(Server::url));
        let settings = if is_shared { settings.shared_idempotency_keys() } else { settings };
        let post = C::client(settings).post("orders").body("order").idempotency_key();
        assert_eq!(get_status::<C>(post.await), 200);
        assert_eq!(servers.map(|server| server.requests().len()), expected_counts);
    }
}

run_on!(clients: a_maybe_applied_post_fails_over_only_with_shared_idempotency_keys);
run_on!(built: a_post_fails_over_intact_when_the_connection_is_refused);
