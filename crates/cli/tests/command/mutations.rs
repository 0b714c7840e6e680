//! Whatever is done to a problem file, the command answers with a status of its own and never panics.

use crate::Folder;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const WORDS: &str = "0 1 -1 1e308 1e-320 inf nan t x r π é ( ) [ ] { } , = \" # ^ < - * / . at on when boundary true \
                     dt(t) dx(x) dn(1) if(0,1,t) mean(t) delta(t) integral(1,t) lap(r) gamma(0) mod(t,0) 2024-01-01";

/// Cuts text into names, numbers and single signs.
fn tokens(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let pieces = text.split_inclusive(|c| !in_word(c));
    pieces
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(|c| !in_word(c)).len())))
        .filter(|token| !token.is_empty())
        .collect()
}

fn mutate(text: &str, rng: &mut ChaCha8Rng) -> String {
    let mut parts = if rng.random_bool(0.25) { text.split_inclusive('\n').collect() } else { tokens(text) };
    let words: Vec<&str> = WORDS.split_whitespace().collect();
    let at = rng.random_range(0..parts.len());
    // A name or a number in place of another still parses, and so reaches the later stages.
    let is_word = |part: &str| part.starts_with(char::is_alphanumeric);
    let alike: Vec<&str> =
        parts.iter().chain(&words).copied().filter(|part| is_word(part) == is_word(parts[at])).collect();
    match rng.random_range(0..6) {
        0 => drop(parts.remove(at)),
        1 => parts.insert(at, parts[at]),
        2 => parts[at] = words.choose(rng).unwrap(),
        _ => parts[at] = alike.choose(rng).unwrap(),
    }
    parts.concat()
}

#[test]
fn mutated_problems_never_panic() {
    let rounds = std::env::var("BACKSOLVE_MUTATIONS").map_or(60, |rounds| rounds.parse().unwrap());
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let (mut accepted, mut refused) = (0, 0);
    for name in ["poisson", "kinetics", "slug-test", "battery", "layered-soil", "fed-batch"] {
        let folder = Folder::example(name);
        let text = folder.read("problem.toml");
        let text: String = text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
        for _ in 0..rounds {
            let mutant = mutate(&text, &mut rng);
            folder.write("problem.toml", &mutant);
            let run = folder.run(&["check", "problem.toml", "--threads", "1"]);
            match run.status {
                Some(0) => accepted += 1,
                Some(1 | 2) if run.err.starts_with("error: ") => refused += 1,
                _ => panic!("{run:?} from\n{mutant}"),
            }
        }
    }
    assert!(accepted > rounds / 2 && refused > rounds, "{accepted} accepted and {refused} refused");
}
