//! Behaviour specific to WebAssembly.

use std::cell::Cell;
use std::rc::Rc;

use ffetch_browser_tests::{Script, cross_platform_test, ms};
use ffetch_reqwest::{Backoff, Body, BoxError, Client};
use ffetch_retry::{Policy, retry};
use futures_util::stream;

#[cross_platform_test]
async fn hooks_results_and_body_streams_need_not_be_send() {
    let count = Rc::new(Cell::new(0));
    let create_incrementer = || {
        let count = Rc::clone(&count);
        move || count.set(count.get() + 1)
    };
    let (completed, retried, read) =
        (create_incrementer(), create_incrementer(), create_incrementer());
    let policy = Policy::builder().on_complete(move |_, _| completed()).build().unwrap();
    retry(|_| async { Ok::<_, ()>(Rc::new(1)) }, &policy).await.unwrap();

    let client = Client::builder().backoff(Backoff::constant(ms(5))).on_retry(move |_| retried());
    let (client, script) = (client.build().unwrap(), Script::new("503,ok"));
    client.get(&script.url).await.unwrap();

    let chunks = stream::once(async move {
        read();
        Ok::<_, BoxError>("streamed")
    });
    client.post(&script.url).body(Body::from_stream(chunks, None)).await.unwrap();
    assert_eq!((count.get(), script.fetch_requests().await[2].body.as_str()), (3, "streamed"));
}

#[cross_platform_test]
async fn a_body_decoded_by_the_browser_is_not_checked_against_content_length() {
    let received = Client::new().unwrap().get(Script::new("gzip").url).recv_text().await.unwrap();
    assert_eq!(received.body, "hello".repeat(1000));
}

#[cross_platform_test]
async fn an_unsupported_setting_is_named_in_the_error() {
    let error = Client::builder().proxy("http://127.0.0.1:1").build().unwrap_err();
    assert!(format!("{error} {error:?}").contains("`proxy`"), "{error:?}");
    assert!(Client::builder().connect_timeout(ms(100)).build().is_ok());
}
