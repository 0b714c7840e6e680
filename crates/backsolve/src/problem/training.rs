//! The entries under [options] that choose the route, and set how a network is trained.

use super::entry::Entry;
use crate::error::Error;
use pinn::{Form, Optimiser, Settings};

/// Limits that keep a network's memory within reason.
const MOST_LAYERS: usize = 12;
const MOST_WIDTH: usize = 256;
const MOST_POINTS: usize = 200_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    #[default]
    Auto,
    Solver,
    Pinn,
}

#[derive(Clone, Debug, Default)]
pub struct Training {
    pub method: Method,
    pub form: Form,
    pub settings: Settings,
}

impl Training {
    pub const KEYS: [&str; 7] = ["method", "network", "points", "weight", "iterations", "optimizer", "conservation"];

    pub fn read(options: &Entry) -> Result<Training, Error> {
        const METHODS: [(&str, Method); 3] =
            [("auto", Method::Auto), ("solver", Method::Solver), ("pinn", Method::Pinn)];
        const FORMS: [(&str, Form); 2] = [("integral", Form::Integral), ("differential", Form::Differential)];
        const OPTIMISERS: [(&str, Optimiser); 4] = [
            ("auto", Optimiser::Auto),
            ("lm", Optimiser::LevenbergMarquardt),
            ("lbfgs", Optimiser::Lbfgs),
            ("adam", Optimiser::Adam),
        ];
        let widths = |network: &Entry| match network.items() {
            layers if (1..=MOST_LAYERS).contains(&layers.len()) => {
                layers.iter().map(|own| own.whole(1, MOST_WIDTH)).collect()
            }
            _ => Err(network.must_be(&format!("a list of 1 to {MOST_LAYERS} widths, as in [20, 20, 20]"))),
        };
        let settings = Settings {
            widths: options.optional("network", widths)?,
            points: options.optional("points", |points| points.whole(8, MOST_POINTS))?,
            weight: options.optional("weight", Entry::positive)?,
            iterations: options.optional("iterations", |iterations| iterations.whole(1, 100_000))?,
            optimiser: options.optional("optimizer", |choice| choice.choice(&OPTIMISERS))?.unwrap_or_default(),
            ..Settings::default()
        };
        let hidden = settings.widths.iter().flat_map(|widths| widths.windows(2));
        let is_too_large = hidden.map(|pair| pair[0] * pair[1]).sum::<usize>() > Settings::MOST_FOR_MATRIX;
        if let Some(chosen) =
            options.get("optimizer").filter(|_| is_too_large && settings.optimiser == Optimiser::LevenbergMarquardt)
        {
            let message = format!("`lm` takes networks of up to {} weights", Settings::MOST_FOR_MATRIX);
            return Err(chosen.error(message, "narrow `network`, or leave `optimizer` out"));
        }
        Ok(Training {
            method: options.optional("method", |method| method.choice(&METHODS))?.unwrap_or_default(),
            form: options.optional("conservation", |form| form.choice(&FORMS))?.unwrap_or_default(),
            settings,
        })
    }
}
