//! Rows whose values the other rows contradict.
//!
//! A wild value passes for noise while it is in the fit, so suspects are judged by a fit without them. One may hide
//! another, so the search goes on for a few rows past the last that was confirmed.

use estimate::empirical::{quantile, sorted};
use estimate::noise::outlying_limit;

use crate::account::Level;
use crate::regress::{Account, regress};
use crate::samples::{Samples, differences, spread};
use crate::{Error, Settings};

/// With fewer rows, the others cannot outvote one.
const LEAST_ROWS: usize = 7;
/// At most this share of a level is set aside.
const MOST_WILD: f64 = 0.25;
/// Misses of this many robust sd are tried together.
const FAR: f64 = 5.0;
/// A fitted function's sd is rougher than a noise level, so a miss must pass the limit for noise by this factor.
const MARGIN: f64 = 1.5;
/// A smaller miss than this share of the values' spread harms nothing.
const HARMLESS: f64 = 0.02;
const MOST_FITS: usize = 8;

/// Whether one row takes so much of a level's misfit that a fit without it is worth the cost.
fn is_suspect(level: &Level) -> bool {
    let most = level.surprises.iter().map(|own| own.1).fold(0.0, f64::max);
    level.surprises.len() >= LEAST_ROWS && most > (0.45 * level.surprises.len() as f64).min(25.0)
}

/// The rows of the last level, worst first, with the size of each one's miss.
fn misses(levels: &[Samples], level: &Level, predicted: impl FnOnce() -> Vec<f64>) -> Vec<(usize, f64)> {
    let samples = &levels[levels.len() - 1];
    let mut misses: Vec<(usize, f64)> =
        match level.surprises.len() == samples.rows() || samples.rows() < 1000 && !level.surprises.is_empty() {
            true => level.surprises.iter().map(|&(row, surprise)| (row, surprise.sqrt())).collect(),
            false => differences(&predicted(), &samples.values).into_iter().map(f64::abs).enumerate().collect(),
        };
    misses.sort_by(|a, b| b.1.total_cmp(&a.1));
    misses
}

/// The wild rows of the last level. `first` is its fit with all of them, if that is at hand.
fn wild_rows(
    levels: &[Samples],
    settings: &Settings,
    first: Option<&Level>,
    patience: usize,
) -> Result<Vec<usize>, Error> {
    let (all, mut levels) = (&levels[levels.len() - 1], levels.to_vec());
    let (top, most) = (levels.len() - 1, (MOST_WILD * all.rows() as f64) as usize);
    let mut worst = match first {
        Some(level) => misses(&levels, level, Vec::new),
        None => regress(&levels, settings)
            .map(|(model, account)| misses(&levels, account.top(), || model.predict(&all.points).mean))?,
    };
    let (mut kept, mut left_out, mut wild, mut in_vain): (Vec<usize>, Vec<usize>, _, _) =
        ((0..all.rows()).collect(), Vec::new(), Vec::new(), 0);
    for _ in 0..MOST_FITS {
        if in_vain == patience || left_out.len() >= most || worst.is_empty() {
            break;
        }
        let scatter = quantile(&sorted(worst.iter().map(|own| own.1).collect()), 0.5) / 0.6745;
        let far = worst.iter().take_while(|own| own.1 > FAR * scatter).count();
        let far = far.max(all.rows() / 20).clamp(1, most - left_out.len());
        left_out.extend(worst[..far].iter().map(|own| kept[own.0]));
        left_out.sort_unstable();
        kept.retain(|row| left_out.binary_search(row).is_err());
        levels[top] = all.select(&kept);
        let Ok((model, account)) = regress(&levels, settings) else { break };
        let (judged, noise) = (all.select(&left_out), account.top().noise);
        let predicted = model.predict(&judged.points);
        let limit = MARGIN * outlying_limit(0.5 * kept.len() as f64, all.rows());
        let is_wild = |&k: &usize| {
            let sd = predicted.sd[k].hypot(noise).hypot(judged.sd.get(k).copied().unwrap_or(0.0));
            (judged.values[k] - predicted.mean[k]).abs() > (limit * sd).max(HARMLESS * spread(&levels[top].values))
        };
        let confirmed: Vec<usize> = (0..left_out.len()).filter(is_wild).map(|k| left_out[k]).collect();
        (in_vain, wild) = if confirmed.len() > wild.len() { (0, confirmed) } else { (in_vain + 1, wild) };
        if first.is_some() && !is_suspect(account.top()) {
            break;
        }
        worst = misses(&levels, account.top(), || model.predict(&levels[top].points).mean);
    }
    Ok(wild)
}

/// For each level, the rows that the others contradict. It costs a few fits of each.
pub fn find_wild(levels: &[Samples], settings: &Settings) -> Result<Vec<Vec<usize>>, Error> {
    let (mut sound, mut found) = (Vec::new(), Vec::new());
    for level in levels {
        sound.push(level.clone());
        let is_judged = level.rows() >= LEAST_ROWS && spread(&level.values) > 0.0;
        let wild = if is_judged { wild_rows(&sound, settings, None, 3)? } else { Vec::new() };
        sound[found.len()] = level.select(&(0..level.rows()).filter(|row| !wild.contains(row)).collect::<Vec<_>>());
        found.push(wild);
    }
    Ok(found)
}

/// The same after a fit, for the lowest level in which one row stands out; mostly that costs nothing.
pub fn notice_wild(levels: &[Samples], settings: &Settings, account: &Account) -> Option<(usize, Vec<usize>)> {
    let is_whole = |level: &&Level| levels[level.table].rows() < 1000 && is_suspect(level);
    let confirmed =
        |level: &Level| Some((level.table, wild_rows(&levels[..=level.table], settings, Some(level), 1).ok()?));
    account.levels.iter().filter(is_whole).filter_map(confirmed).find(|own| !own.1.is_empty())
}
