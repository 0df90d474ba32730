//! No frame makes a decoder panic, and what decodes survives a round trip.
#![no_main]

use protocol::messages::{agent, control, desk, job, keeper, loan, owner};
use protocol::wire::{self, Hello, Message};

fn check<T: Message>(frame: &[u8]) {
    let Ok(message) = wire::unframe::<T>(frame.into(), 0) else { return };
    let (mut first, mut second) = (Vec::new(), Vec::new());
    wire::encode(&message, &mut first);
    wire::encode(&wire::decode::<T>(&first).unwrap(), &mut second);
    assert_eq!(first, second);
}

const KINDS: &[fn(&[u8])] = &[
    check::<Hello>,
    check::<agent::Introduction>,
    check::<agent::Ask>,
    check::<agent::Reply>,
    check::<desk::Ask>,
    check::<desk::Answer>,
    check::<owner::Ask>,
    check::<owner::Edit>,
    check::<job::Job>,
    check::<job::Report>,
    check::<loan::Ask>,
    check::<keeper::ToVault>,
    check::<control::FromFront>,
    check::<control::FromVault>,
    check::<control::FromExecutor>,
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [kind, frame @ ..] = data {
        KINDS[usize::from(*kind) % KINDS.len()](frame);
    }
});
