//! For tests: feeds a parser seeded mutations of good input. `CAPPLY_FUZZ_ROUNDS` and `CAPPLY_SEED` give others.

use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

const ROUNDS: u64 = 10_000;
/// Lengths and tags at their edges, and what opens or closes something in text.
const EDGES: &[u8] = b"\0\x01\x02\x07\x08\x09\x7f\x80\xfb\xfc\xfd\xfe\xff'\"`\\()[]{},.:;=%-*/#@?& \n09";

/// Fails, and shows the input, if `parse` panics on a sample or on a mutation.
pub fn bytes(samples: &[impl AsRef<[u8]>], mut parse: impl FnMut(&[u8])) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().expect("a number"));
    let mut rng = Rng::with_seed(setting("CAPPLY_SEED", 1));
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for round in 0..setting("CAPPLY_FUZZ_ROUNDS", ROUNDS) as usize {
        let mut input = samples[round % samples.len()].to_vec();
        for _ in 0..round / samples.len() % 5 {
            mutate(&mut input, samples[rng.usize(..samples.len())], &mut rng);
        }
        assert!(catch_unwind(AssertUnwindSafe(|| parse(&input))).is_ok(), "on b\"{}\"", input.escape_ascii());
    }
}

pub fn text(samples: &[&str], mut parse: impl FnMut(&str)) {
    bytes(samples, |input| parse(&String::from_utf8_lossy(input)));
}

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let mut part = |length: usize| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.usize(..12))
    };
    let (place, borrowed) = (part(input.len()), &other[part(other.len())]);
    let (one, edge) = (place.start..input.len().min(place.start + 1), EDGES[rng.usize(..EDGES.len())]);
    let (place, new) = match rng.u8(..9) {
        0 => (one, vec![rng.u8(..)]),
        1 => (one, vec![edge]),
        2 => (place.start..place.start, vec![edge]),
        3 => (place.clone(), vec![edge; place.len()]),
        4 => (place, Vec::new()),
        5 => (place.start..input.len(), Vec::new()),
        6 => (place, borrowed.to_vec()),
        7 => (place.clone(), input[place].repeat(rng.usize(2..40))),
        _ => (one, ["é", "4294967295", "18446744073709551615"][rng.usize(..3)].into()),
    };
    input.splice(place, new);
}
