//! The report of a fit.

use fusion::{Classifier, Points, Regressor};
use report::{Page, Plot, Tone, significant};

use super::columns::Target;
use super::inputs::{Scale, spans};
use super::region::thinned;
use super::summary::{TargetSummary, percent};
use super::surrogate::{Model, Numbers};
use super::{Fit, NetworkSettings, Optimizer, Options};
use crate::Table;

/// The points along a curve, the rows of a table that are drawn, the inputs that get a section, and the candidates
/// of a level that are listed.
const CURVE_POINTS: usize = 160;
const DRAWN_ROWS: usize = 300;
const SECTIONS: usize = 8;
const LISTED: usize = 12;
/// Half the width of a 95% band, in sd.
const BAND: f64 = 1.96;

pub(super) fn render(fit: &Fit) -> String {
    let mut page = Page::new("Multi-fidelity fit");
    let tone = if fit.summary.warnings.is_empty() { Tone::Good } else { Tone::Caution };
    fit.summary.targets.iter().for_each(|(name, summary)| page.verdict(tone, &verdict(name, summary)));
    fit.summary.warnings.iter().for_each(|warning| page.verdict(Tone::Caution, warning));
    for ((target, (_, summary)), fitted) in
        fit.dataset.targets.iter().zip(&fit.summary.targets).zip(&fit.surrogate.targets)
    {
        page.heading(&format!("{} from {}", target.shown(), fit.dataset.input_names().join(", ")));
        let findings: Vec<_> =
            summary.findings().into_iter().map(|(heading, text)| vec![heading.to_owned(), text]).collect();
        page.table(&["", "finding"], &findings);
        let sections = sections(fit, target);
        let is_alone = (0..fit.surrogate.region.ranges.len()).filter(|&k| fit.surrogate.region.varies(k)).count() == 1;
        if !is_alone && !sections.is_empty() {
            page.paragraph("Each curve varies one input, and holds the others at their medians, or their commonest labels, in the accurate table.");
        }
        match &fitted.model {
            Model::Numbers(model) => {
                page.plots(sections.iter().map(|section| section.of_numbers(model, target, is_alone)).collect());
                page.plots(
                    [agreement(target, summary)].into_iter().chain(relation(&model.regressor, target)).collect(),
                );
            }
            Model::Labels(_, model) => {
                page.plots(sections.iter().map(|section| section.of_labels(model, target)).collect())
            }
        }
        candidates(&mut page, summary);
    }
    page.heading("Repeating the run");
    page.paragraph(&format!("With backsolve {}:", env!("CARGO_PKG_VERSION")));
    page.command(&fit.command);
    page.render()
}

fn verdict(name: &str, summary: &TargetSummary) -> String {
    if !summary.classes.is_empty() {
        return format!("`{name}` gets the wrong label in {} of the rows that are left out.", percent(summary.error));
    }
    let of = if summary.log { format!("The logarithm of `{name}`") } else { format!("`{name}`") };
    let share = summary.relative_error.map_or(String::new(), |share| format!(", or {} of its sd", percent(share)));
    format!("{of} is predicted at rows that are left out with an error of {}{share}.", significant(summary.error, 3))
}

/// The words of the command that makes this fit.
pub(super) fn command(tables: &[Table], options: &Options) -> Vec<String> {
    fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
        items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
    }
    let Options { targets, inputs, classify, categorical, log, test, groups, robust, settings } = options;
    let NetworkSettings { low_layers, nonlinear_layers, linear_layers, activation, delays, optimizer, decay, steps } =
        &settings.network;
    let optimizer = optimizer.as_ref().map(|own| match own {
        Optimizer::LevenbergMarquardt => "lm",
        Optimizer::Lbfgs => "lbfgs",
        Optimizer::Adam => "adam",
    });
    let values = [
        ("target", joined(targets)),
        ("inputs", joined(inputs)),
        ("categorical", joined(categorical)),
        ("log", joined(log)),
        ("test", joined(test.iter().map(Table::name))),
        ("groups", joined(groups)),
        ("method", joined(settings.engine.iter().map(|own| format!("{own:?}").to_lowercase()))),
        ("low-layers", joined(low_layers.iter().flatten())),
        ("nonlinear-layers", joined(nonlinear_layers.iter().flatten())),
        ("linear-layers", joined(linear_layers)),
        ("activation", joined(activation.iter().map(|own| format!("{own:?}").to_lowercase()))),
        ("delays", joined(delays)),
        ("optimizer", joined(optimizer)),
        ("decay", joined(decay)),
        ("steps", joined(steps)),
        ("seed", joined(Some(settings.seed).filter(|&seed| seed != 0))),
    ];
    let values = values.into_iter().filter(|own| !own.1.is_empty()).map(|(key, value)| format!("--{key}={value}"));
    let flags = [("--classify", classify), ("--robust", robust)].into_iter().filter(|own| *own.1).map(|own| own.0);
    let words = ["backsolve", "fit"].into_iter().chain(tables.iter().map(Table::name)).chain(flags);
    words.map(String::from).chain(values).collect()
}

/// A line through the data along one input.
struct Section {
    input: usize,
    name: String,
    points: Points,
}

fn sections(fit: &Fit, target: &Target) -> Vec<Section> {
    let (region, mut top) = (&fit.surrogate.region, thinned(&target.levels[target.levels.len() - 1], DRAWN_ROWS));
    top.points.iter_mut().for_each(|column| column.sort_by(f64::total_cmp));
    let mut centre: Vec<f64> = top.points.iter().map(|column| column[column.len() / 2]).collect();
    let (labelled, numeric): (Vec<_>, Vec<_>) =
        spans(&fit.dataset.inputs).partition(|own| matches!(own.0.scale, Scale::Labels(_)));
    for (_, span) in labelled.into_iter().filter(|own| own.1.len() > 1) {
        let commonest = span.max_by_key(|&k| top.points[k].iter().filter(|&&mark| mark > 0.0).count());
        commonest.into_iter().for_each(|k| centre[k] = 1.0);
    }
    let section = |(input, name): (usize, String)| {
        let mut points: Points = centre.iter().map(|&value| vec![value; CURVE_POINTS]).collect();
        let [least, most] = region.ranges[input];
        points[input] =
            (0..CURVE_POINTS).map(|k| least + (most - least) * k as f64 / (CURVE_POINTS - 1) as f64).collect();
        Section { input, name, points }
    };
    let axes = numeric.into_iter().map(|(input, span)| (span.start, input.features().concat()));
    axes.filter(|axis| region.varies(axis.0)).take(SECTIONS).map(section).collect()
}

impl Section {
    /// The fit with its band. The rows are drawn too if they all lie on this line.
    fn of_numbers(&self, model: &Numbers, target: &Target, with_rows: bool) -> Plot {
        let (x, prediction) = (&self.points[self.input], model.predict(&self.points));
        let edge = |side: f64| -> Vec<f64> {
            prediction.mean.iter().zip(&prediction.sd).map(|(mean, sd)| mean + side * sd).collect()
        };
        let mut plot = Plot::new(&format!("{} with its 95% band", target.shown()), &self.name, &target.shown())
            .band(0, x, &edge(-BAND), &edge(BAND))
            .line(0, "fit", x, &prediction.mean);
        for (series, (level, file)) in target.levels.iter().zip(&target.tables).rev().enumerate().filter(|_| with_rows)
        {
            let rows = thinned(level, DRAWN_ROWS);
            plot = plot.points(series, file, &rows.points[self.input], &rows.values);
        }
        plot
    }

    fn of_labels(&self, model: &Classifier, target: &Target) -> Plot {
        let plot = Plot::new(&format!("The probability of each {}", target.name), &self.name, "probability");
        let curves = target.classes.iter().zip(model.predict(&self.points)).enumerate();
        curves
            .fold(plot, |plot, (series, (class, chances))| plot.line(series, class, &self.points[self.input], &chances))
    }
}

fn agreement(target: &Target, summary: &TargetSummary) -> Plot {
    let (observed, predicted) = (format!("observed {}", target.shown()), format!("predicted {}", target.shown()));
    let plot = Plot::new("Predicted without the row, against observed", &observed, &predicted).diagonal();
    let comparisons = summary.comparisons();
    comparisons.iter().enumerate().fold(plot, |plot, (series, (kind, pairs))| {
        let [observed, predicted] = [0, 1].map(|k| pairs.iter().take(DRAWN_ROWS).map(|own| own[k]).collect::<Vec<_>>());
        plot.points(
            series,
            &if comparisons.len() > 1 { format!("{kind} left out") } else { String::new() },
            &observed,
            &predicted,
        )
    })
}

/// The accurate value against the cheap one: as fitted where the cheap rows lie, and as observed.
fn relation(model: &Regressor, target: &Target) -> Option<Plot> {
    let [.., below, top] = &target.levels[..] else { return None };
    let [below, top] = [below, top].map(|level| thinned(level, DRAWN_ROWS));
    let (cheap, accurate) = (format!("cheap {}, fitted", target.shown()), format!("accurate {}", target.shown()));
    let plot = Plot::new("The accurate value against the cheap one", &cheap, &accurate)
        .points(1, "fitted", &model.predict_below(&below.points)?, &model.predict(&below.points).mean)
        .points(0, "observed", &model.predict_below(&top.points)?, &top.values);
    Some(plot)
}

fn candidates(page: &mut Page, summary: &TargetSummary) {
    for (index, fit) in summary.fits.iter().enumerate() {
        let class = if summary.fits.len() > 1 {
            format!(", {} against the rest", summary.classes[index])
        } else {
            String::new()
        };
        for level in &fit.levels {
            page.paragraph(&format!("The best candidates for {}{class}:", summary.tables[level.table]));
            let row = |candidate: &fusion::Candidate| {
                let evidence = candidate.log_evidence.map_or_else(String::new, |log| format!("{log:.1}"));
                vec![
                    candidate.description.clone(),
                    percent(candidate.weight),
                    evidence,
                    significant(candidate.error, 3),
                ]
            };
            let rows: Vec<_> = level.candidates.iter().take(LISTED).map(row).collect();
            page.table(&["candidate", "weight", "log evidence", "cross-validated error"], &rows);
        }
    }
}
