//! Parsed formulas as MathML, which browsers typeset without a script.

use formula::syntax::{Expr, Holds, Kind, Statement};
use maud::{Markup, html};

use crate::text::{significant, visible};

const GREEK: &str = "alpha α beta β gamma γ delta δ epsilon ε eps ε zeta ζ eta η theta θ kappa κ lambda λ mu μ nu ν \
                     xi ξ pi π rho ρ sigma σ tau τ phi φ chi χ psi ψ omega ω Gamma Γ Delta Δ Theta Θ Lambda Λ \
                     Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω";

/// How tightly a typeset formula holds together, and so where it needs brackets.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Grip {
    Or,
    And,
    Comparison,
    Sum,
    Product,
    /// A fraction, a power, or an operator with its operand.
    Stack,
    Atom,
}

/// What a problem's names mean, as far as that changes how they are typeset.
#[derive(Clone, Debug, Default)]
pub struct Notation<'a> {
    /// The coordinates, which tell a derivative from a function.
    pub coordinates: Vec<&'a str>,
    /// The user's own functions, which hide built-in ones.
    pub functions: Vec<&'a str>,
}

/// One typeset line, and where it holds.
#[derive(Clone, Debug)]
pub struct Equation {
    pub(crate) sides: Markup,
    pub(crate) place: Markup,
}

impl Notation<'_> {
    /// An equation or a condition.
    pub fn statement(&self, statement: &Statement) -> Equation {
        let place = match &statement.holds {
            Holds::Everywhere => html! {},
            Holds::At(axis, _, places) => html! { "at " math { (name(axis)) mo { "=" } (self.list(places)) } },
            Holds::On(group, _) => html! { "on " (visible(group)) },
            Holds::When(test) => html! { "when " math { (self.bare(test)) } },
        };
        let sides =
            html! { (self.held(&statement.left, Grip::Sum)) mo { "=" } (self.held(&statement.right, Grip::Sum)) };
        Equation { sides, place }
    }

    /// A named number, formula or function.
    pub fn definition(&self, defined: &str, parameters: &[String], body: &Expr) -> Equation {
        let parameters = (!parameters.is_empty()).then(|| bracketed(commas(parameters.iter().map(|own| name(own)))));
        let sides = html! { (name(defined)) (parameters.unwrap_or_default()) mo { "=" } (self.held(body, Grip::Sum)) };
        Equation { sides, place: html! {} }
    }

    fn bare(&self, expr: &Expr) -> Markup {
        self.held(expr, Grip::Or)
    }

    fn held(&self, expr: &Expr, least: Grip) -> Markup {
        match self.typeset(expr) {
            (markup, grip) if grip < least => bracketed(markup),
            (markup, _) => html! { mrow { (markup) } },
        }
    }

    fn list(&self, items: &[Expr]) -> Markup {
        commas(items.iter().map(|item| self.bare(item)))
    }

    fn typeset(&self, expr: &Expr) -> (Markup, Grip) {
        match &expr.kind {
            Kind::Number(value) => match significant(*value, 15).replace('-', "−").split_once('e') {
                Some((mantissa, exponent)) => {
                    (html! { mn { (mantissa) } mo { "×" } msup { mn { "10" } mn { (exponent) } } }, Grip::Product)
                }
                None => (html! { mn { (significant(*value, 15)) } }, Grip::Atom),
            },
            Kind::Name(own) => (name(own), Grip::Atom),
            Kind::Negated(inner) => (html! { mo { "−" } (self.held(inner, Grip::Product)) }, Grip::Sum),
            Kind::Binding(own, value) => (html! { (name(own)) mo { "=" } (self.bare(value)) }, Grip::Or),
            Kind::Call(function, arguments) => self.call(function, arguments),
            Kind::Chain(first, rest) => match &rest[..] {
                [("^", power)] => (html! { msup { (self.held(first, Grip::Atom)) (self.bare(power)) } }, Grip::Stack),
                [("*" | "/", _), ..] => self.product(first, rest),
                [("+" | "-", _), ..] => (self.chain(first, rest, [Grip::Sum, Grip::Product]), Grip::Sum),
                [("or", _), ..] => (self.chain(first, rest, [Grip::And; 2]), Grip::Or),
                [("and", _), ..] => (self.chain(first, rest, [Grip::Comparison; 2]), Grip::And),
                _ => (self.chain(first, rest, [Grip::Sum; 2]), Grip::Comparison),
            },
        }
    }

    fn chain(&self, first: &Expr, rest: &[(&str, Expr)], least: [Grip; 2]) -> Markup {
        const SIGNS: [(&str, &str); 5] = [("-", "−"), ("<=", "≤"), (">=", "≥"), ("==", "="), ("!=", "≠")];
        html! {
            (self.held(first, least[0]))
            @for (sign, operand) in rest {
                mo { (SIGNS.iter().find(|own| own.0 == *sign).map_or(*sign, |own| own.1)) }
                (self.held(operand, least[1]))
            }
        }
    }

    /// Each run of factors stands over the run of divisors that follows it: `a*b/c*d` is (a b over c) d.
    fn product(&self, first: &Expr, rest: &[(&str, Expr)]) -> (Markup, Grip) {
        if let Kind::Negated(inner) = &first.kind {
            let (markup, grip) = self.product(inner, rest);
            let markup = if grip < Grip::Product { bracketed(markup) } else { markup };
            return (html! { mo { "−" } (markup) }, Grip::Sum);
        }
        let mut runs: Vec<[Vec<&Expr>; 2]> = vec![[vec![first], Vec::new()]];
        for (sign, operand) in rest {
            match runs.last_mut() {
                Some([_, below]) if *sign == "/" => below.push(operand),
                Some([above, below]) if below.is_empty() => above.push(operand),
                _ => runs.push([vec![operand], Vec::new()]),
            }
        }
        let part = |factors: &[&Expr]| if let [only] = factors { self.bare(only) } else { self.factors(factors) };
        let markup = html! { @for (index, [above, below]) in runs.iter().enumerate() {
            @if index > 0 { mo { "⋅" } }
            @if below.is_empty() { (self.factors(above)) } @else { mfrac { (part(above)) (part(below)) } }
        } };
        (markup, if runs.len() == 1 && !runs[0][1].is_empty() { Grip::Stack } else { Grip::Product })
    }

    /// Factors stand side by side, with a dot wherever that could be misread.
    fn factors(&self, factors: &[&Expr]) -> Markup {
        fn opening(expr: &Expr) -> &Expr {
            if let Kind::Chain(first, _) = &expr.kind { opening(first) } else { expr }
        }
        let is_word = |expr: &Expr| matches!(&opening(expr).kind, Kind::Name(own) if symbol(own).is_none());
        let needs_dot = |left: &Expr, right: &Expr| {
            is_word(left)
                || is_word(right)
                || matches!(left.kind, Kind::Call(..))
                || matches!(opening(right).kind, Kind::Number(_))
        };
        html! { mrow { @for (index, factor) in factors.iter().enumerate() {
            @if index > 0 {
                @if needs_dot(factors[index - 1], factor) { mo { "⋅" } } @else { mspace width="0.17em" {} }
            }
            (self.held(factor, Grip::Product))
        } } }
    }

    fn call(&self, function: &str, arguments: &[Expr]) -> (Markup, Grip) {
        let plain = |head: Markup| (html! { (head) (bracketed(self.list(arguments))) }, Grip::Atom);
        let nabla = || html! { mi mathvariant="normal" { "∇" } };
        if self.functions.contains(&function) || arguments.iter().any(|own| matches!(own.kind, Kind::Binding(..))) {
            return plain(name(function));
        }
        let axes = function.strip_prefix('d').and_then(|rest| self.axes(rest)).filter(|axes| !axes.is_empty());
        match (function, arguments, axes) {
            (_, [of], Some(axes)) => (self.derivative(&axes, of), Grip::Stack),
            ("dn", [of], _) => (self.derivative(&["n"], of), Grip::Stack),
            ("grad", [of], _) => (html! { (nabla()) (self.held(of, Grip::Atom)) }, Grip::Stack),
            ("div", [of], _) => (html! { (nabla()) mo { "⋅" } (self.held(of, Grip::Atom)) }, Grip::Stack),
            ("lap", [of], _) => (html! { msup { (nabla()) mn { "2" } } (self.held(of, Grip::Atom)) }, Grip::Stack),
            ("sqrt", [of], _) => (html! { msqrt { (self.bare(of)) } }, Grip::Atom),
            ("abs", [of], _) => {
                (html! { mo form="prefix" { "|" } (self.bare(of)) mo form="postfix" { "|" } }, Grip::Atom)
            }
            ("if", [test, then, otherwise], _) => {
                let cases = html! { mo { "{" } mtable {
                    mtr { mtd { (self.bare(then)) } mtd { mtext { "if\u{a0}" } (self.bare(test)) } }
                    mtr { mtd { (self.bare(otherwise)) } mtd { mtext { "otherwise" } } }
                } };
                (cases, Grip::Sum)
            }
            ("delta", ..) => plain(name(function)),
            ("gamma", ..) => plain(name("Gamma")),
            _ => plain(html! { mi { (function) } }),
        }
    }

    /// The coordinates that a derivative's name spells.
    fn axes<'a>(&'a self, spelled: &str) -> Option<Vec<&'a str>> {
        if spelled.is_empty() {
            return Some(Vec::new());
        }
        let starting = |axis: &&'a str| Some([vec![*axis], self.axes(spelled.strip_prefix(*axis)?)?].concat());
        self.coordinates.iter().find_map(starting)
    }

    fn derivative(&self, axes: &[&str], of: &Expr) -> Markup {
        let is_ordinary = self.coordinates.len() == 1;
        let sign = || html! { mi mathvariant="normal" { (if is_ordinary { "d" } else { "∂" }) } };
        let raised =
            |base: Markup, order: usize| html! { @if order > 1 { msup { (base) mn { (order) } } } @else { (base) } };
        let above = raised(sign(), axes.len());
        let below =
            html! { mrow { @for run in axes.chunk_by(|a, b| a == b) { (sign()) (raised(name(run[0]), run.len())) } } };
        match &of.kind {
            Kind::Name(own) if symbol(own).is_some() => html! { mfrac { mrow { (above) (name(own)) } (below) } },
            _ => html! { mfrac { (above) (below) } (bracketed(self.bare(of))) },
        }
    }
}

/// A name's letter and subscript, unless it is a word: `theta_s` is θ and s, and `k1` is k and 1.
fn symbol(name: &str) -> Option<(&str, &str)> {
    let digits = || name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let (stem, subscript) = name.split_once('_').filter(|parts| !parts.1.is_empty()).unwrap_or_else(digits);
    let greek = GREEK.split(' ').skip_while(|word| *word != stem).nth(1).filter(|_| stem.is_ascii());
    Some((greek.or((stem.chars().count() == 1).then_some(stem))?, subscript))
}

fn name(name: &str) -> Markup {
    match symbol(name) {
        Some((letter, "")) => html! { mi { (visible(letter)) } },
        Some((letter, subscript)) => html! { msub { mi { (visible(letter)) } mtext { (visible(subscript)) } } },
        None => html! { mi { (visible(name)) } },
    }
}

fn bracketed(inner: Markup) -> Markup {
    html! { mrow { mo { "(" } mrow { (inner) } mo { ")" } } }
}

fn commas(items: impl Iterator<Item = Markup>) -> Markup {
    html! { @for (index, item) in items.enumerate() { @if index > 0 { mo { "," } } (item) } }
}
