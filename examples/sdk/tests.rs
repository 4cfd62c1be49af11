//! Tests of the SDK on a mock transport and paused time.

use std::time::Duration;

use ffetch_reqwest::mock::{self, Mock, Reply};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::shop::{Error, Shop};

fn build_shop(server: &Mock) -> Shop {
    Shop::with_client_factory("https://shop.example/v1/", "s3cret", |builder| {
        Ok(builder.mock(server))
    })
    .unwrap()
}

fn reply_token(token: &str) -> Reply {
    mock::json(&json!({ "access_token": token, "expires_in": 3600 }))
}

fn reply_order() -> Reply {
    mock::json(&json!({ "id": 1, "item": "lamp" }))
}

fn reply_error(status: u16, code: &str) -> Reply {
    mock::status(status).json(&json!({ "code": code, "message": "request failed" }))
}

#[tokio::test(start_paused = true)]
async fn a_throttled_order_is_retried_after_the_delay_with_the_same_idempotency_key() {
    let throttled = reply_error(400, "throttled").header("retry-after", 60);
    let (server, start) =
        (Mock::script([reply_token("a"), throttled, reply_order()]), Instant::now());
    assert_eq!(build_shop(&server).create_order("lamp").await.unwrap().id, 1);
    assert!(start.elapsed() >= Duration::from_secs(60));
    let requests = server.requests();
    assert_eq!(requests[1].headers()["idempotency-key"], requests[2].headers()["idempotency-key"]);
}

#[tokio::test(start_paused = true)]
async fn a_no_credit_error_is_not_retried() {
    let server = Mock::script([reply_token("a"), reply_error(429, "no_credit")]);
    let error = build_shop(&server).create_order("yacht").await.unwrap_err();
    assert!(matches!(error, Error::Api(api_error) if api_error.code == "no_credit"));
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_token_is_refreshed_before_it_expires() {
    let server = Mock::script([reply_token("a"), reply_order(), reply_token("b"), reply_order()]);
    let shop = build_shop(&server);
    shop.get_order(1).await.unwrap();
    sleep(Duration::from_secs(3590)).await;
    shop.get_order(1).await.unwrap();
    assert_eq!(server.requests()[3].headers()["authorization"], "Bearer b");
}
