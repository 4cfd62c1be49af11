//! The SDK of an example shop. The client handles retries, timeouts and token refresh.

use std::fmt;
use std::time::Duration;

use ffetch_reqwest::{BoxError, Client, ClientBuilder, Outcome, Token, Verdict};
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, Deserialize)]
pub struct Order {
    pub id: u64,
    pub item: String,
}

/// The JSON body of an error response.
#[derive(Debug, Deserialize)]
pub struct ApiError {
    pub code: String,
    pub message: String,
}

#[derive(Debug)]
pub enum Error {
    Api(ApiError),
    Http(ffetch_reqwest::Error),
}

impl From<ffetch_reqwest::Error> for Error {
    fn from(error: ffetch_reqwest::Error) -> Self {
        match error.response().and_then(|response| response.json()) {
            Some(api_error) => Self::Api(api_error),
            None => Self::Http(error),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api(api_error) => f.write_str(&api_error.message),
            Self::Http(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

pub struct Shop(Client);

impl Shop {
    pub fn new(base_url: &str, secret: &str) -> Result<Self, BoxError> {
        Self::with_client_factory(base_url, secret, |builder| Ok(builder.build()?))
    }

    /// `build_client` builds each client, so that a test can substitute a mock transport.
    pub fn with_client_factory(
        base_url: &str,
        secret: &str,
        build_client: impl Fn(ClientBuilder) -> Result<Client, BoxError>,
    ) -> Result<Self, BoxError> {
        let new_builder = || Client::builder().base_url(base_url).user_agent("shop-sdk/1");
        let oauth_base = ffetch_reqwest::Url::parse(base_url)?.join("/oauth/")?;
        let (oauth, secret) =
            (build_client(new_builder().base_url(oauth_base))?, secret.to_owned());
        let api = new_builder()
            .auth(move || log_in(oauth.clone(), secret.clone()))
            .classify(classify_outcome)
            .context_id("x-request-id");
        Ok(Self(build_client(api)?))
    }

    pub async fn get_order(&self, id: u64) -> Result<Order, Error> {
        Ok(self.0.get("orders").segment(id).recv_json().await?.body)
    }

    pub async fn list_orders(&self) -> Result<Vec<Order>, Error> {
        #[derive(Deserialize)]
        struct Page {
            orders: Vec<Order>,
            next: Option<String>,
        }
        let (mut orders, mut next) = (Vec::new(), Some("orders".to_owned()));
        while let Some(url) = next {
            let page: Page = self.0.get(url).recv_json().await?.body;
            orders.extend(page.orders);
            next = page.next;
        }
        Ok(orders)
    }

    pub async fn create_order(&self, item: &str) -> Result<Order, Error> {
        let request = self.0.post("orders").json(&json!({ "item": item })).idempotency_key();
        Ok(request.recv_json().await?.body)
    }
}

/// Requests a token with the OAuth client credentials grant, which is safe to retry.
async fn log_in(oauth: Client, secret: String) -> Result<Token, ffetch_reqwest::Error> {
    #[derive(Deserialize)]
    struct TokenResponse {
        access_token: String,
        expires_in: u64,
    }
    let request = oauth.post("token").basic_auth("shop-sdk", Some(secret)).idempotent(true);
    let token: TokenResponse =
        request.form(&[("grant_type", "client_credentials")]).recv_json().await?.body;
    Ok(Token::bearer(token.access_token).expires_in(Duration::from_secs(token.expires_in)))
}

/// This API signals throttling with a 400, and uses 429 for a permanent `no_credit` error.
fn classify_outcome(outcome: &Outcome<'_>) -> Option<Verdict> {
    let api_error: ApiError = serde_json::from_slice(outcome.body()?).ok()?;
    match api_error.code.as_str() {
        "throttled" => Some(Verdict::Throttled),
        "no_credit" => Some(Verdict::Stop),
        _ => None,
    }
}
