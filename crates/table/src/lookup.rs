//! Finding a column by its heading.

use crate::cells::composed;
use crate::error::{list, quote};
use crate::{Table, TableError};

impl Table {
    /// The column with this heading, or else the only one that differs from it in letter case alone, provided that
    /// none of `others` (the caller's other names; `name` itself may be among them) could mean that column too.
    pub fn find(&self, name: &str, others: &[&str]) -> Result<Option<usize>, TableError> {
        let name = name.trim();
        let folded = name.to_lowercase();
        let mut found = self.columns_where(|heading| composed(heading) == composed(name));
        if found.is_empty() && !others.iter().any(|other| other.trim() != name && other.to_lowercase() == folded) {
            found = self.columns_where(|heading| heading.to_lowercase() == folded);
        }
        match found[..] {
            [column] => Ok(Some(column)),
            [first, second, ..] if self.headings[first] == self.headings[second] => {
                let (heading, first, second) = (quote(&self.headings[first]), first + 1, second + 1);
                let message = format!("columns {first} and {second} are both headed {heading}; rename one of them");
                Err(TableError::new(&self.name, message))
            }
            _ => Ok(None),
        }
    }

    /// As [`Table::find`], but a missing column is an error that lists the headings.
    pub fn require(&self, name: &str, others: &[&str]) -> Result<usize, TableError> {
        self.find(name, others)?.ok_or_else(|| {
            let headings = list(self.headings.iter().map(|heading| quote(heading)), 30);
            let remedy = match self.nearest_heading(name, others) {
                Some(heading) => format!("did you mean {}?", quote(heading)),
                None => "add the column, or correct its name".to_owned(),
            };
            TableError::new(&self.name, format!("no column is headed {} (found {headings}); {remedy}", quote(name)))
        })
    }

    fn columns_where(&self, matches: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.headings.len()).filter(|&column| matches(&self.headings[column])).collect()
    }

    fn nearest_heading(&self, name: &str, others: &[&str]) -> Option<&str> {
        // About one slip in a word of five letters.
        const LEAST_SIMILARITY: f64 = 0.8;
        let name = name.to_lowercase();
        let similarity = |heading: &str| {
            let heading = heading.to_lowercase();
            let without_unit = heading.split(|c: char| !c.is_alphanumeric()).next();
            if without_unit == Some(&name) { 1.0 } else { strsim::jaro_winkler(&name, &heading) }
        };
        let free = self.headings.iter().map(String::as_str).filter(|heading| !others.contains(heading));
        let (score, heading) = free.map(|heading| (similarity(heading), heading)).max_by(|a, b| a.0.total_cmp(&b.0))?;
        (score >= LEAST_SIMILARITY).then_some(heading)
    }
}
