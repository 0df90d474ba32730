use super::*;
use crate::ids::OperationId;
use crate::messages::job::{Progress, Report};
use crate::outcome::Stream;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn chunk(bytes: &Bytes) -> Report {
    Report(OperationId([7; 10]), Progress::Chunk(Stream::Stderr, bytes.clone()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn payloads_of_any_size_arrive_whole_and_in_order(
        sizes in prop::collection::vec(prop_oneof![0..64usize, SMALL - 40..SMALL + 40, SMALL..40 * SMALL], 1..12),
        copied: u16,
    ) {
        let filled = |size: &usize| Bytes::from_iter((0..*size).map(|at| ((at + size) % 251) as u8));
        let sent = Vec::from_iter(sizes.iter().map(filled));
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (near, far) = UnixStream::pair().unwrap();
            let (_, writer) = split::<Report, Report>(near).unwrap();
            let (mut reader, _open) = split::<Report, Report>(far).unwrap();
            for (index, bytes) in sent.iter().enumerate() {
                if copied >> index & 1 == 1 { writer.send(&chunk(bytes)) } else { writer.pass(chunk(bytes)) }
                tokio::task::yield_now().await;
            }
            for bytes in &sent {
                assert_eq!(reader.next().await.unwrap().payload(), Some(&mut bytes.clone()));
            }
            assert_eq!(writer.backlog(), 0);
        });
    }
}

#[test]
fn bytes_behind_a_message_that_has_no_place_for_them_are_malformed() {
    let took = Report(OperationId([7; 10]), Progress::Took(1));
    for (report, fits) in [(took, false), (chunk(&"a".into()), false), (chunk(&"".into()), true)] {
        let mut frame = Vec::new();
        encode(&report, &mut frame);
        frame.extend([1; SMALL]);
        assert_eq!(unframe::<Report>(frame, 0).is_ok(), fits);
    }
}
