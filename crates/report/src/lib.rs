//! Reports as one offline HTML file with inline SVG, and the number formats that the terminal shares with them.
//!
//! Every string given to this crate is shown as text, never as markup.

mod axis;
mod map;
mod math;
mod page;
mod plot;
mod svg;
mod text;
mod thin;

pub use map::Map;
pub use math::{Equation, Notation};
pub use page::{Page, Tone};
pub use plot::Plot;
pub use text::{markup_free, printable, significant, with_error};
