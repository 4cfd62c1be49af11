//! `Body::settled` buffers a body without changing what its reader observes.

use std::task::Poll;

use ffetch_http::Bytes;
use futures::executor::block_on;
use proptest::prelude::*;

use crate::*;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Data(Vec<u8>),
    Pending,
    Error,
}

fn build_scripted_body(steps: &[Step], length: u64) -> Body {
    let mut steps = Vec::from(steps).into_iter();
    let chunks = futures::stream::poll_fn(move |cx| match steps.next() {
        Some(Step::Data(bytes)) => Poll::Ready(Some(Ok(Bytes::from(bytes)))),
        Some(Step::Error) => Poll::Ready(Some(Err("failed"))),
        Some(Step::Pending) => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        None => Poll::Ready(None),
    });
    Body::from_stream(chunks, Some(length))
}

fn read_to_end(mut body: Body) -> (Vec<u8>, Result<(), String>) {
    let mut bytes = Vec::new();
    loop {
        match block_on(body.chunk()) {
            Ok(Some(chunk)) => bytes.extend(chunk),
            end => return (bytes, end.map(drop).map_err(|error| error.to_string())),
        }
    }
}

proptest! {
    #![proptest_config(build_proptest_config(2_000))]

    #[test]
    fn settled_buffers_only_a_complete_ready_body_and_preserves_its_content(
        steps in prop::collection::vec(
            prop_oneof![
                6 => prop::collection::vec(any::<u8>(), 0..4).prop_map(Step::Data),
                1 => Just(Step::Pending),
                1 => Just(Step::Error),
            ],
            0..6,
        ),
        length_error in prop_oneof![4 => Just(0), 1 => -2..=2_i64],
    ) {
        let get_data_length = |step: &Step| if let Step::Data(bytes) = step { bytes.len() as u64 } else { 0 };
        let length = steps.iter().map(get_data_length).sum::<u64>().saturating_add_signed(length_error);
        let (unbuffered, settled) = (read_to_end(build_scripted_body(&steps, length)), build_scripted_body(&steps, length).settled());
        prop_assert_eq!(settled.as_bytes().is_some(), unbuffered.1.is_ok() && !steps.contains(&Step::Pending));
        prop_assert_eq!(read_to_end(settled), unbuffered);
    }
}
