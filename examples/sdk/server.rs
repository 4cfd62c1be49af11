//! The shop's API, with injected faults: a revoked token, a throttle and a connection reset.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ffetch_testbed::{Reply, Server, ok, reset, status};
use serde_json::{Value, json};

pub fn start_server() -> Server {
    let (token, order_attempts) = (AtomicU32::new(0), AtomicU32::new(0));
    Server::new(move |request| {
        if request.target == "/oauth/token" {
            let token = token.fetch_add(1, Relaxed) + 1;
            return reply_json(json!({ "access_token": token.to_string(), "expires_in": 3600 }));
        }
        if request.header("authorization") != Some(&format!("Bearer {}", token.load(Relaxed))) {
            return reply_error(401, "bad_token", "the token was revoked");
        }
        match (request.method.as_str(), request.target.as_str()) {
            ("GET", "/v1/orders") => {
                // Revokes the token between two pages.
                token.fetch_add(1, Relaxed);
                reply_json(
                    json!({ "orders": [{ "id": 1, "item": "desk" }], "next": "orders?page=2" }),
                )
            }
            ("GET", "/v1/orders?page=2") => {
                reply_json(json!({ "orders": [{ "id": 2, "item": "chair" }] }))
            }
            ("POST", "/v1/orders") if request.body == br#"{"item":"lamp"}"# => {
                match order_attempts.fetch_add(1, Relaxed) {
                    0 => reply_error(400, "throttled", "slow down"),
                    1 => reset(),
                    _ => reply_json(json!({ "id": 3, "item": "lamp" })),
                }
            }
            ("POST", "/v1/orders") => reply_error(429, "no_credit", "no credit left"),
            _ => reply_error(404, "not_found", "no such order"),
        }
    })
}

fn reply_json(body: Value) -> Reply {
    ok(body.to_string())
}

fn reply_error(status_code: u16, error_code: &str, message: &str) -> Reply {
    status(status_code).body(json!({ "code": error_code, "message": message }).to_string())
}
