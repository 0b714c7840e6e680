//! What a plot shows, apart from how it is drawn.

/// A two-dimensional plot. Values that are not finite, or not positive on a logarithmic axis, are left out.
#[derive(Clone, Debug)]
#[must_use]
pub struct Plot {
    pub(crate) title: String,
    pub(crate) x_label: String,
    pub(crate) y_label: String,
    pub(crate) log_x: bool,
    pub(crate) log_y: bool,
    pub(crate) curves: Vec<Curve>,
    pub(crate) bands: Vec<Band>,
    pub(crate) levels: Vec<f64>,
    pub(crate) diagonal: bool,
    pub(crate) spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub(crate) struct Curve {
    pub series: usize,
    pub label: String,
    pub joined: bool,
    pub points: Vec<[f64; 2]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Band {
    pub series: usize,
    /// `[x, low, high]`
    pub sections: Vec<[f64; 3]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub ends: [f64; 2],
    pub label: String,
}

impl Plot {
    /// An empty plot with linear axes.
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Plot {
        Plot {
            title: title.to_owned(),
            x_label: x_label.to_owned(),
            y_label: y_label.to_owned(),
            log_x: false,
            log_y: false,
            curves: Vec::new(),
            bands: Vec::new(),
            levels: Vec::new(),
            diagonal: false,
            spans: Vec::new(),
        }
    }

    /// Makes the horizontal axis logarithmic.
    pub fn log_x(self) -> Plot {
        Plot { log_x: true, ..self }
    }

    /// Makes the vertical axis logarithmic.
    pub fn log_y(self) -> Plot {
        Plot { log_y: true, ..self }
    }

    /// Joins the points in the order given; NaN breaks the line. `series` picks one of eight colours. Equal labels
    /// share an entry of the legend, and an empty one has none.
    pub fn line(self, series: usize, label: &str, x: &[f64], y: &[f64]) -> Plot {
        self.curve(series, label, true, x, y)
    }

    /// Marks the points; `series` and `label` are as for [`Plot::line`].
    pub fn points(self, series: usize, label: &str, x: &[f64], y: &[f64]) -> Plot {
        self.curve(series, label, false, x, y)
    }

    /// Shades the area between two curves. An infinite bound reaches the edge of the plot.
    pub fn band(mut self, series: usize, x: &[f64], low: &[f64], high: &[f64]) -> Plot {
        let sections = x.iter().zip(low).zip(high).map(|((&x, &low), &high)| [x, low, high]).collect();
        self.bands.push(Band { series, sections });
        self
    }

    /// Draws a horizontal reference line.
    pub fn level(mut self, y: f64) -> Plot {
        self.levels.push(y);
        self
    }

    /// Draws the line y = x, and gives both axes the same range.
    pub fn diagonal(self) -> Plot {
        Plot { diagonal: true, ..self }
    }

    /// Shades a range of x, as far as the data reach, and names it in the legend.
    pub fn span(mut self, from: f64, to: f64, label: &str) -> Plot {
        self.spans.push(Span { ends: [from, to], label: label.to_owned() });
        self
    }

    fn curve(mut self, series: usize, label: &str, joined: bool, x: &[f64], y: &[f64]) -> Plot {
        let points = x.iter().zip(y).map(|(&x, &y)| [x, y]).collect();
        self.curves.push(Curve { series, label: label.to_owned(), joined, points });
        self
    }
}
