//! The page: a title and a sequence of blocks.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::text::visible;
use crate::{Equation, Map, Plot};

/// How far a result can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// It can be used as it is.
    Good,
    /// It needs a second look.
    Caution,
    /// It should not be used.
    Bad,
}

/// A report, built from top to bottom.
#[derive(Clone, Debug)]
pub struct Page {
    title: String,
    blocks: Vec<Markup>,
}

impl Page {
    /// An empty page.
    pub fn new(title: &str) -> Page {
        Page { title: visible(title), blocks: Vec::new() }
    }

    /// Adds a highlighted statement.
    pub fn verdict(&mut self, tone: Tone, text: &str) {
        // The sign carries the tone where colour does not, as in print.
        let (class, sign) = match tone {
            Tone::Good => ("good", "✓"),
            Tone::Caution => ("caution", "!"),
            Tone::Bad => ("bad", "✕"),
        };
        self.blocks
            .push(html! { p.verdict.(class) { b role="img" aria-label=(class) { (sign) } span { (prose(text)) } } });
    }

    /// Starts a section.
    pub fn heading(&mut self, text: &str) {
        self.blocks.push(html! { h2 { (visible(text)) } });
    }

    /// Adds running text.
    pub fn paragraph(&mut self, text: &str) {
        self.blocks.push(html! { p { (prose(text)) } });
    }

    /// Adds text in a fixed-width font, with its line breaks.
    pub fn code(&mut self, text: &str) {
        self.blocks.push(html! { pre { code { (visible(text.trim_matches('\n'))) } } });
    }

    /// Adds a command line, with each word quoted so that a POSIX shell takes it as it is.
    pub fn command(&mut self, words: &[String]) {
        let quoted = |word: &String| match word.chars().all(|c| c.is_alphanumeric() || "._=-/,".contains(c)) {
            true if !word.is_empty() => word.clone(),
            _ => format!("'{}'", word.replace('\'', "'\\''")),
        };
        self.code(&words.iter().map(quoted).collect::<Vec<_>>().join(" "));
    }

    /// Adds typeset equations, one a line.
    pub fn equations(&mut self, equations: &[Equation]) {
        self.blocks.push(html! { div.scroll { table.equations { @for equation in equations {
            tr { td { math displaystyle="true" { (equation.sides) } } td { (equation.place) } }
        } } } });
    }

    /// Adds typeset definitions, side by side as far as the window allows.
    pub fn definitions(&mut self, definitions: &[Equation]) {
        self.blocks.push(html! { div.scroll.definitions { @for definition in definitions {
            math displaystyle="true" { (definition.sides) }
        } } });
    }

    /// Adds a table. Columns of numbers are set flush right.
    pub fn table(&mut self, headings: &[&str], rows: &[Vec<String>]) {
        let width = rows.iter().map(Vec::len).fold(headings.len(), usize::max);
        let numeric: Vec<bool> = (0..width).map(|column| holds_numbers(rows, column)).collect();
        self.blocks.push(html! {
            div.scroll { table {
                @if !headings.is_empty() {
                    thead { tr { @for column in 0..width {
                        th.number[numeric[column]] { (visible(headings.get(column).unwrap_or(&""))) }
                    } } }
                }
                tbody { @for row in rows { tr { @for column in 0..width {
                    td.number[numeric[column]] { (prose(row.get(column).map_or("", String::as_str))) }
                } } } }
            } }
        });
    }

    /// Adds plots, side by side as far as the window allows.
    pub fn plots(&mut self, plots: Vec<Plot>) {
        if !plots.is_empty() {
            self.blocks.push(html! { div.plots { @for plot in &plots { (crate::svg::figure(plot)) } } });
        }
    }

    /// Adds maps, laid out as plots are.
    pub fn maps(&mut self, maps: &[Map]) {
        self.blocks.push(html! { div.plots { @for map in maps { (map.figure()) } } });
    }

    /// The whole HTML file.
    pub fn render(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body { main { h1 { (self.title) } @for block in &self.blocks { "\n" (block) } } }
            }
        };
        page.into_string()
    }
}

/// Text in which what stands between backticks is set as code.
fn prose(text: &str) -> Markup {
    let text = visible(text);
    if text.matches('`').count() % 2 == 1 {
        return html! { (text) };
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn holds_numbers(rows: &[Vec<String>], column: usize) -> bool {
    let filled = rows.iter().filter_map(|row| row.get(column)).filter(|cell| !cell.is_empty());
    let is_number = |cell: &&String| {
        cell.trim_start_matches(['(', '[', '-', '−', '+', '±', '<', '>', ' ']).starts_with(|c: char| c.is_ascii_digit())
            && cell.chars().filter(|c| c.is_alphabetic()).count() <= 5
    };
    2 * filled.clone().filter(is_number).count() >= filled.count().max(1)
}
