//! Relative URLs and path segments, as the server receives them.

use crate::prelude::*;

async fn a_relative_url_cannot_escape_the_base_url<C: StandaloneClient>() {
    let (server, other) = (Server::script([ok("")]), Server::script([ok("")]));
    let client = C::client(build_settings::<C>().base_url(server.url() + "v1/tenant/"));
    for url in
        ["orders/../../other/users/1".into(), format!("//{}/", other.address()), "/v1".into()]
    {
        assert_eq!(unwrap_error::<C>(client.delete(url).await).kind(), ErrorKind::Invalid);
    }
    assert_eq!((server.connection_count(), other.connection_count()), (0, 0));
}

async fn a_colon_a_segment_and_the_base_query_reach_the_server<C: StandaloneClient>() {
    let server = Server::script([ok("")]);
    let client = C::client(build_settings::<C>().base_url(server.url() + "v1/?api-version=7"));
    assert_eq!(get_status::<C>(client.get("projects:import").await), 200);
    assert_eq!(get_status::<C>(client.get("orders?page=2").segment("../a b").await), 200);
    let targets: Vec<_> = server.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(
        targets,
        ["/v1/projects:import?api-version=7", "/v1/orders/..%2Fa%20b?api-version=7&page=2"]
    );
}

#[tokio::test]
async fn a_relative_url_cannot_escape_the_base_url_of_a_surf_config() {
    let server = Server::script([ok("")]);
    let config =
        ffetch_surf::surf::Config::new().set_base_url((server.url() + "v1/").parse().unwrap());
    let adapter = ffetch_surf::Surf::from_config(config, ffetch_surf::Backend::new().unwrap());
    let client = ffetch_surf::Client::builder().wrap(adapter.unwrap());
    assert_eq!(client.delete("a/../../b").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(client.get("a:b").await.unwrap().status(), 200);
    assert_eq!(server.requests()[0].target, "/v1/a:b");
}

run_on!(clients:
    a_relative_url_cannot_escape_the_base_url,
    a_colon_a_segment_and_the_base_query_reach_the_server,
);
