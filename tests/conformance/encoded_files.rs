//! Downloads of files that the server labels with a `Content-Encoding`.

use std::io::Write;

use crate::prelude::*;

async fn a_download_saves_the_stored_bytes_and_other_calls_still_decode<C: StandaloneClient>() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&generate_bytes(1, 50_000)).unwrap();
    let archive = Bytes::from(encoder.finish().unwrap());
    let stored = archive.clone();
    let server = Server::with_request_index(move |index, request| {
        let reply = file(request, "\"v1\"", &stored).header("content-encoding", "gzip");
        if index == 0 { reply.truncate_at(20_000) } else { reply }
    });
    let client = C::client(build_settings::<C>());
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    client.get(server.url()).download(&path).await.unwrap();
    assert!(std::fs::read(&path).unwrap() == archive);
    assert_eq!(server.requests()[1].header("range"), Some("bytes=20000-"));

    // surf's backend never requests compression, and never decodes.
    let body = client.get(server.url()).recv_bytes().await.unwrap().body;
    let is_negotiated = server.requests()[2].header("accept-encoding").is_some();
    assert!(body == if is_negotiated { generate_bytes(1, 50_000) } else { archive });
}

run_on!(built: a_download_saves_the_stored_bytes_and_other_calls_still_decode);
