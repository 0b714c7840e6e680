//! A problem's equations and definitions, as the report shows them.

use super::Problem;
use super::spec::Definition;
use report::{Notation, Page};

/// Nobody reads more typeset lines than this; the report holds the whole text too.
const MOST_LINES: usize = 60;

impl Problem {
    pub(crate) fn report_equations(&self, page: &mut Page) {
        let spec = &self.spec;
        let is_function = |definition: &Definition| !matches!(definition, Definition::Formula { parameters, .. } if parameters.is_empty());
        let defined = spec.definitions.iter().filter(|own| is_function(&own.1)).map(|own| &own.0.name[..]);
        let sought = spec.unknowns.iter().filter(|own| !own.of.is_empty()).map(|own| &own.name.name[..]);
        let notation = Notation {
            coordinates: spec.domain.iter().map(|own| &own.name.name[..]).collect(),
            functions: defined.chain(sought).collect(),
        };
        let equations: Vec<_> = self.statements.iter().take(MOST_LINES).map(|own| notation.statement(own)).collect();
        let formulas = spec.definitions.iter().filter_map(|(name, definition)| match definition {
            Definition::Formula { parameters, body } => Some(notation.definition(&name.name, parameters, &body.expr)),
            Definition::Table { .. } => None,
        });
        let definitions: Vec<_> = formulas.take(MOST_LINES).collect();
        if equations.is_empty() && definitions.is_empty() {
            return;
        }
        page.heading("Equations");
        page.equations(&equations);
        page.definitions(&definitions);
        if self.statements.len().max(spec.definitions.len()) > MOST_LINES {
            page.paragraph("The rest stand in the problem's text, at the end of this page.");
        }
    }
}
