//! `max_redirects`, and the redirect policy of a builder that is passed to `from_builder`.

use ffetch_reqwest::reqwest::redirect::Policy;

use crate::clients::{FromBuilder, create_reqwest_builder};
use crate::prelude::*;

/// Redirects `/n` to `/n-1`, and responds to `/0` with 200.
fn start_redirect_chain() -> Server {
    Server::new(|request| match request.target[1..].parse::<u32>().unwrap() {
        0 => ok(""),
        count => status(302).header("location", format!("/{}", count - 1)),
    })
}

async fn max_redirects_is_the_limit_and_zero_returns_the_redirect<C: StandaloneClient>() {
    let (server, client) =
        (start_redirect_chain(), C::client(build_settings::<C>().max_redirects(2)));
    let get = |count: u32| client.get(format!("{}{count}", server.url()));
    assert_eq!(get_status::<C>(get(2).await), 200);
    assert!(unwrap_error::<C>(get(3).await).to_string().contains("too many redirects"));
    assert_eq!(get_status::<C>(get(300).max_redirects(300).await), 200);
    let request_count = server.requests().len();
    assert_eq!(get_status::<C>(get(1).max_redirects(0).await), 302);
    assert_eq!(server.requests().len(), request_count + 1);
}

async fn max_redirects_is_invalid_where_it_cannot_be_applied<C: TestClient>() {
    let server = start_redirect_chain();
    let error = unwrap_error::<C>(
        C::new(build_settings::<C>().max_redirects(0)).get(server.url() + "1").await,
    );
    assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Invalid, 0));
    assert!(error.to_string().contains("max_redirects"), "{error}");
}

async fn the_redirect_policy_of_a_builder_is_honoured_or_rejected<C: TestClient<A: FromBuilder>>() {
    // With a default `Authorization`, reqwest follows the redirects and not the engine.
    for header_name in ["accept-language", "authorization"] {
        let server = start_redirect_chain();
        let get = |policy, settings: ffetch_http::ClientBuilder<C::A>, count: u32| {
            let defaults = [(header_name.parse().unwrap(), 1.into())].into_iter().collect();
            let builder = create_reqwest_builder().default_headers(defaults).redirect(policy);
            settings.wrap(C::A::from_builder(builder)).get(format!("{}{count}", server.url()))
        };
        let error = unwrap_error::<C>(
            get(Policy::custom(|next| next.stop()), build_settings::<C>(), 1).await,
        );
        assert_eq!((error.kind(), server.connection_count()), (ErrorKind::Invalid, 0));
        assert!(error.to_string().contains("custom redirect policy"), "{error}");
        assert_eq!(get_status::<C>(get(Policy::none(), build_settings::<C>(), 1).await), 302);
        assert_eq!(
            get_status::<C>(get(Policy::none(), build_settings::<C>().max_redirects(5), 1).await),
            302
        );
        assert_eq!(server.requests().len(), 2);
        assert_eq!(get_status::<C>(get(Policy::limited(12), build_settings::<C>(), 12).await), 200);
        assert!(get(Policy::limited(2), build_settings::<C>(), 3).await.is_err());
        assert!(get(Policy::default(), build_settings::<C>().max_redirects(2), 3).await.is_err());
        assert_eq!(
            get_status::<C>(
                get(Policy::default(), build_settings::<C>().max_redirects(0), 1).await
            ),
            302
        );
    }
}

run_on!(built:
    max_redirects_is_the_limit_and_zero_returns_the_redirect,
    the_redirect_policy_of_a_builder_is_honoured_or_rejected,
);
run_on!([WrappedReqwest WrappedSurf Middleware] []
    max_redirects_is_invalid_where_it_cannot_be_applied
);
