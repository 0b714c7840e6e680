//! Drawing a plot as SVG. Colours and fonts come from the page's style sheet.

use std::fmt::Write;

use maud::{Markup, html};

use crate::axis::{Axis, Ticks, can_show};
use crate::plot::{Band, Curve, Plot};
use crate::text::visible;
use crate::thin;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 310.0;
const TOP: f64 = 18.0;
const BOTTOM: f64 = HEIGHT - 44.0;
const RIGHT: f64 = WIDTH - 14.0;
/// The width of a digit in a tick's label, in the wider of the usual fonts.
pub(crate) const DIGIT: f64 = 7.4;
const COLOURS: usize = 8;
/// More markers than this are drawn smaller.
const DENSE: usize = 200;
const LONGEST_LEGEND: usize = 24;

pub(crate) fn figure(plot: &Plot) -> Markup {
    let (x, y) = axes(plot);
    let (x_ticks, y_ticks) = (x.ticks(), y.ticks());
    let left = (30.0 + DIGIT * widest(&y_ticks)).max(56.0).round();
    let canvas = Canvas { plot, x, y, left };
    let curves = |joined: bool| plot.curves.iter().filter(move |curve| curve.joined == joined);
    html! {
        figure {
            figcaption { (visible(&plot.title)) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(visible(&plot.title)) {
                @for span in &plot.spans { path.span d=(canvas.span(span.ends)) {} }
                (canvas.frame(&x_ticks, &y_ticks))
                @for band in &plot.bands { path.band.(colour(band.series)) d=(canvas.band(band)) {} }
                path.guide d=(canvas.guides()) {}
                // Lines go on top, or dense readings would hide the model that is fitted to them.
                @for curve in curves(false) {
                    path.points.dense[curve.points.len() > DENSE].(colour(curve.series)) d=(canvas.markers(curve)) {}
                }
                @for curve in curves(true) { path.line.(colour(curve.series)) d=(canvas.line(curve)) {} }
            }
            (legend(plot))
        }
    }
}

fn axes(plot: &Plot) -> (Axis, Axis) {
    let on_curves = plot.curves.iter().flat_map(|curve| curve.points.iter().copied());
    let sections = plot.bands.iter().flat_map(|band| &band.sections);
    let on_bands = sections.flat_map(|&[x, low, high]| [[x, low], [x, high]]);
    let points = on_curves.chain(on_bands).filter(|&point| is_shown(plot, point));
    let xs = points.clone().map(|[x, _]| x);
    let ys = points.map(|[_, y]| y).chain(plot.levels.iter().copied());
    if plot.diagonal {
        let both = xs.chain(ys);
        (Axis::covering(both.clone(), plot.log_x), Axis::covering(both, plot.log_y))
    } else {
        (Axis::covering(xs, plot.log_x), Axis::covering(ys, plot.log_y))
    }
}

fn is_shown(plot: &Plot, [x, y]: [f64; 2]) -> bool {
    can_show(x, plot.log_x) && can_show(y, plot.log_y)
}

pub(crate) fn widest(ticks: &Ticks) -> f64 {
    ticks.marks.iter().map(|(_, label)| label.len()).max().unwrap_or(0) as f64
}

pub(crate) fn minus(label: &str) -> String {
    label.replace('-', "−")
}

fn colour(series: usize) -> String {
    format!("s{}", series % COLOURS)
}

struct Canvas<'a> {
    plot: &'a Plot,
    x: Axis,
    y: Axis,
    left: f64,
}

impl Canvas<'_> {
    fn across(&self, share: f64) -> f64 {
        self.left + share * (RIGHT - self.left)
    }

    fn up(&self, share: f64) -> f64 {
        BOTTOM - share * (BOTTOM - TOP)
    }

    fn pixel(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [self.across(self.x.share(x)), self.up(self.y.share(y))]
    }

    fn pixels(&self, points: &[[f64; 2]]) -> Vec<[f64; 2]> {
        points.iter().map(|&point| if is_shown(self.plot, point) { self.pixel(point) } else { [f64::NAN; 2] }).collect()
    }

    fn frame(&self, x_ticks: &Ticks, y_ticks: &Ticks) -> Markup {
        let mut grid = Path::default();
        for &(share, _) in &x_ticks.marks {
            grid.polyline([[self.across(share), TOP], [self.across(share), BOTTOM]]);
        }
        for &(share, _) in &y_ticks.marks {
            grid.polyline([[self.left, self.up(share)], [RIGHT, self.up(share)]]);
        }
        let label_width = DIGIT * widest(x_ticks);
        let crowded =
            x_ticks.marks.windows(2).any(|pair| self.across(pair[1].0) - self.across(pair[0].0) < label_width + 4.0);
        html! {
            path.grid d=(grid.0) {}
            path.frame d={ "M" (self.left) " " (TOP) "V" (BOTTOM) "H" (RIGHT) } {}
            @for (share, label) in x_ticks.marks.iter().step_by(if crowded { 2 } else { 1 }) {
                @let x = self.across(*share).min(WIDTH - DIGIT * label.len() as f64 / 2.0);
                text x=(x.round()) y=(BOTTOM + 17.0) { (minus(label)) }
            }
            @for (share, label) in &y_ticks.marks {
                text.end x=(self.left - 6.0) y=(self.up(*share).round() + 4.0) { (minus(label)) }
            }
            @if !x_ticks.offset.is_empty() { text.end x=(RIGHT) y=(HEIGHT - 7.0) { (minus(&x_ticks.offset)) } }
            @if !y_ticks.offset.is_empty() { text.start x=(self.left) y=(TOP - 5.0) { (minus(&y_ticks.offset)) } }
            text.label x=(self.across(0.5)) y=(HEIGHT - 7.0) { (shorten(&self.plot.x_label, 60)) }
            text.label transform="rotate(-90)" x=(-self.up(0.5)) y="13" { (shorten(&self.plot.y_label, 40)) }
        }
    }

    fn line(&self, curve: &Curve) -> String {
        let mut path = Path::default();
        for piece in thin::line(self.pixels(&curve.points)).split(|point| point[0].is_nan()) {
            path.polyline(piece.iter().copied());
        }
        path.0
    }

    fn markers(&self, curve: &Curve) -> String {
        let mut path = Path::default();
        thin::points(self.pixels(&curve.points)).into_iter().for_each(|point| path.polyline([point]));
        path.0
    }

    fn band(&self, band: &Band) -> String {
        let mut path = Path::default();
        let is_gap = |&[x, low, high]: &[f64; 3]| !can_show(x, self.plot.log_x) || low.is_nan() || high.is_nan();
        for piece in band.sections.split(is_gap) {
            let to_pixels = |&[x, low, high]: &[f64; 3]| {
                let [x, bottom] = self.pixel([x, low]);
                [x, bottom, self.up(self.y.share(high))]
            };
            let sections = thin::band(&piece.iter().map(to_pixels).collect::<Vec<_>>(), band.sections.len());
            if sections.len() > 2 || (sections.len() == 2 && sections[1][0] != sections[0][0]) {
                let back = sections.iter().rev().map(|&[x, _, top]| [x, top]);
                path.polyline(sections.iter().map(|&[x, bottom, _]| [x, bottom]).chain(back));
            }
        }
        path.0
    }

    fn span(&self, ends: [f64; 2]) -> String {
        let mut path = Path::default();
        let [from, to] = ends.map(|end| self.across(self.x.share(end)));
        if !(from + to).is_nan() {
            path.polyline([[from, TOP], [to, TOP], [to, BOTTOM], [from, BOTTOM]]);
        }
        path.0
    }

    fn guides(&self) -> String {
        let mut path = Path::default();
        for &level in self.plot.levels.iter().filter(|&&level| can_show(level, self.plot.log_y)) {
            let y = self.up(self.y.share(level));
            path.polyline([[self.left, y], [RIGHT, y]]);
        }
        if self.plot.diagonal {
            // It is a curve if only one axis is logarithmic.
            let pieces = if self.plot.log_x == self.plot.log_y { 1 } else { 64 };
            let [low, high] = self.x.ends();
            let along = (0..=pieces).map(|piece| f64::from(piece) / f64::from(pieces));
            let pixels = along.map(|share| self.pixel([low * (1.0 - share) + high * share; 2]));
            path.polyline(pixels.filter(|[x, y]| !(x + y).is_nan()));
        }
        path.0
    }
}

/// The data of an SVG path, to a tenth of a pixel.
#[derive(Default)]
pub(crate) struct Path(pub String);

impl Path {
    /// Adds a line through the points; a single one shows as a dot, through its round cap.
    pub(crate) fn polyline(&mut self, points: impl IntoIterator<Item = [f64; 2]>) {
        let mut count = 0;
        for point in points {
            // Integers are formatted several times faster than floats.
            let [x, y] = point.map(|pixel| (10.0 * pixel).round() as u32);
            let command = if count == 0 { 'M' } else { ' ' };
            // Writing to a string cannot fail.
            let _ = write!(self.0, "{command}{}.{} {}.{}", x / 10, x % 10, y / 10, y % 10);
            count += 1;
        }
        if count == 1 {
            self.0.push_str("h0");
        }
    }
}

pub(crate) fn shorten(label: &str, longest: usize) -> String {
    let label = visible(label);
    match label.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label,
    }
}

fn legend(plot: &Plot) -> Markup {
    let mut labels: Vec<&str> = Vec::new();
    let named = plot.curves.iter().map(|curve| &curve.label).chain(plot.spans.iter().map(|span| &span.label));
    for label in named.filter(|label| !label.is_empty()) {
        if labels.len() <= LONGEST_LEGEND && !labels.contains(&label.as_str()) {
            labels.push(label);
        }
    }
    let series = |label: &str, joined: bool| {
        plot.curves.iter().find(|curve| curve.label == label && curve.joined == joined).map(|curve| curve.series)
    };
    html! {
        @if !labels.is_empty() {
            ul.legend {
                @for &label in labels.iter().take(LONGEST_LEGEND) {
                    li {
                        svg width="22" height="12" aria-hidden="true" {
                            @if plot.spans.iter().any(|span| span.label == label) { path.span d="M0 0H22V12H0" {} }
                            @if let Some(series) = series(label, true) { path.line.(colour(series)) d="M1 6H21" {} }
                            @if let Some(series) = series(label, false) { path.points.(colour(series)) d="M11 6h0" {} }
                        }
                        (visible(label))
                    }
                }
                @if labels.len() > LONGEST_LEGEND { li { "and more" } }
            }
        }
    }
}
