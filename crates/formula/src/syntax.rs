//! The grammar of formulas and of the lines under `equations`. Names are not resolved here.

use crate::lexer::{self, Token};

/// A range of bytes in the parsed text.
pub type Span = std::ops::Range<usize>;

/// The deepest nesting of brackets, signs and powers. It keeps recursion far from a thread's stack limit.
pub const MOST_NESTING: usize = 64;

/// Words that cannot be names.
pub const RESERVED: [&str; 5] = ["at", "on", "when", "and", "or"];

/// Text that does not follow the grammar.
#[derive(Clone, Debug, PartialEq)]
pub struct SyntaxError {
    /// Where.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl SyntaxError {
    pub(crate) fn new(span: Span, message: impl Into<String>, remedy: &str) -> Self {
        Self { span, message: message.into(), remedy: remedy.into() }
    }
}

/// A formula with its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    /// What it is.
    pub kind: Kind,
    /// Where it stands.
    pub span: Span,
}

impl Expr {
    /// The names that stand in the formula as values.
    pub fn names(&self) -> Vec<&str> {
        match &self.kind {
            Kind::Number(_) => Vec::new(),
            Kind::Name(name) => vec![name],
            Kind::Negated(inner) | Kind::Binding(_, inner) => inner.names(),
            Kind::Chain(first, rest) => {
                rest.iter().map(|link| &link.1).chain([&**first]).flat_map(Expr::names).collect()
            }
            Kind::Call(_, arguments) => arguments.iter().flat_map(Expr::names).collect(),
        }
    }
}

/// The forms that a formula takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A literal.
    Number(f64),
    /// A name.
    Name(String),
    /// `-a`.
    Negated(Box<Expr>),
    /// Operands of one precedence, combined from the left, each after its operator: `+ - * / ^`,
    /// a comparison, `and` or `or`. A flat list keeps long sums shallow.
    Chain(Box<Expr>, Vec<(&'static str, Expr)>),
    /// `name(a, b)`.
    Call(String, Vec<Expr>),
    /// `name = value` among a call's arguments, as in `c(r = R)`.
    Binding(String, Box<Expr>),
}

/// An equation, or a condition with the place where it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// The left side.
    pub left: Expr,
    /// The right side.
    pub right: Expr,
    /// Where it holds.
    pub holds: Holds,
    /// The whole statement.
    pub span: Span,
}

/// The ending of a statement.
#[derive(Clone, Debug, PartialEq)]
pub enum Holds {
    /// No ending: an equation.
    Everywhere,
    /// `at x = 0`, or `at t = 24, 48`.
    At(String, Span, Vec<Expr>),
    /// `on boundary`.
    On(String, Span),
    /// `when V > 4.2`.
    When(Expr),
}

/// Whether `text` can be a name.
pub fn is_name(text: &str) -> bool {
    text.starts_with(lexer::starts_name) && text.chars().all(lexer::continues_name) && !RESERVED.contains(&text)
}

/// Parses one formula, which may run over several lines.
pub fn formula(text: &str) -> Result<Expr, SyntaxError> {
    let mut tokens = lexer::tokens(text)?;
    tokens.retain(|(token, _)| *token != Token::EndOfLine);
    let mut parser = Parser { tokens, next: 0, depth: 0 };
    let expr = parser.expression()?;
    parser.end_of_line()?;
    Ok(expr)
}

/// Parses one statement a line, and returns those that parse with the errors of the rest.
pub fn statements(text: &str) -> (Vec<Statement>, Vec<SyntaxError>) {
    let mut parser = match lexer::tokens(text) {
        Ok(tokens) => Parser { tokens, next: 0, depth: 0 },
        Err(error) => return (Vec::new(), vec![error]),
    };
    let (mut statements, mut errors) = (Vec::new(), Vec::new());
    loop {
        match parser.peek() {
            Token::End => return (statements, errors),
            Token::EndOfLine => parser.next += 1,
            _ => match parser.statement() {
                Ok(statement) => statements.push(statement),
                Err(error) => {
                    errors.push(error);
                    parser.depth = 0;
                    while !matches!(parser.peek(), Token::End | Token::EndOfLine) {
                        parser.next += 1;
                    }
                }
            },
        }
    }
}

const COMPARISONS: &[&str] = &["<", "<=", ">", ">=", "==", "!="];
/// Operators from the loosest binding to the tightest.
const PRECEDENCE: [&[&str]; 5] = [&["or"], &["and"], COMPARISONS, &["+", "-"], &["*", "/"]];

struct Parser<'a> {
    tokens: Vec<(Token<'a>, Span)>,
    next: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].0
    }

    fn here(&self) -> Span {
        self.tokens[self.next].1.clone()
    }

    fn since(&self, start: usize) -> Span {
        start..self.tokens[self.next - 1].1.end
    }

    fn take(&mut self, words: &[&'static str]) -> Option<&'static str> {
        let (Token::Sign(found) | Token::Name(found)) = self.peek() else { return None };
        let word = words.iter().find(|word| **word == found)?;
        self.next += 1;
        Some(word)
    }

    fn unexpected(&self, wanted: &str, remedy: &str) -> SyntaxError {
        let found = match self.peek() {
            Token::Number(value) => format!("`{value}`"),
            Token::Name(text) | Token::Sign(text) => format!("`{text}`"),
            Token::EndOfLine | Token::End => "the end of the line".into(),
        };
        SyntaxError::new(self.here(), format!("expected {wanted}, found {found}"), remedy)
    }

    /// The error for whatever stands after a complete formula.
    fn after_formula(&self, wanted: &str, remedy: &str) -> SyntaxError {
        match self.peek() {
            Token::Name(name) if RESERVED.contains(&name) => self.unexpected(wanted, remedy),
            Token::Number(_) | Token::Name(_) | Token::Sign("(") => {
                self.unexpected("an operator", "write every product with `*`, as in 2*x")
            }
            _ => self.unexpected(wanted, remedy),
        }
    }

    fn end_of_line(&self) -> Result<(), SyntaxError> {
        match self.peek() {
            Token::End | Token::EndOfLine => Ok(()),
            Token::Sign(",") => Err(self.unexpected("the end of the line", "write decimals with a point, as in 0.5")),
            _ => Err(self.after_formula("the end of the line", "write one statement a line, and compare with `==`")),
        }
    }

    fn name(&mut self, remedy: &str) -> Result<(String, Span), SyntaxError> {
        let Token::Name(name) = self.peek() else { return Err(self.unexpected("a name", remedy)) };
        let span = self.here();
        self.next += 1;
        Ok((name.into(), span))
    }

    fn statement(&mut self) -> Result<Statement, SyntaxError> {
        let start = self.here().start;
        let left = self.expression()?;
        if self.take(&["="]).is_none() {
            let remedy = "an equation has two sides; to continue a line, end it with an operator or an open bracket";
            return Err(self.after_formula("`=`", remedy));
        }
        let right = self.expression()?;
        let holds = match self.take(&["at", "on", "when"]) {
            None => Holds::Everywhere,
            Some("at") => {
                let remedy = "write the place as in `at x = 0`";
                let (name, span) = self.name(remedy)?;
                self.take(&["="]).ok_or_else(|| self.unexpected("`=`", remedy))?;
                let mut positions = vec![self.expression()?];
                while self.take(&[","]).is_some() {
                    positions.push(self.expression()?);
                }
                Holds::At(name, span, positions)
            }
            Some("on") => {
                let (name, span) = self.name("write `on boundary`")?;
                Holds::On(name, span)
            }
            Some(_) => Holds::When(self.expression()?),
        };
        self.end_of_line()?;
        Ok(Statement { left, right, holds, span: self.since(start) })
    }

    fn expression(&mut self) -> Result<Expr, SyntaxError> {
        self.chain(0)
    }

    fn chain(&mut self, level: usize) -> Result<Expr, SyntaxError> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.signed() };
        let start = self.here().start;
        let first = self.chain(level + 1)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.take(operators) {
            rest.push((operator, self.chain(level + 1)?));
        }
        if rest.len() > 1 && *operators == COMPARISONS {
            return Err(SyntaxError::new(
                self.since(start),
                "comparisons cannot be chained",
                "write `a < x and x < b`",
            ));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            Expr { kind: Kind::Chain(first.into(), rest), span: self.since(start) }
        })
    }

    fn signed(&mut self) -> Result<Expr, SyntaxError> {
        if self.depth == MOST_NESTING {
            let message = format!("the formula is nested more than {MOST_NESTING} deep");
            return Err(SyntaxError::new(self.here(), message, "name some of its parts under [define]"));
        }
        self.depth += 1;
        let start = self.here().start;
        let kind = match self.take(&["-", "+"]) {
            Some("-") => Kind::Negated(self.signed()?.into()),
            Some(_) => self.signed()?.kind,
            None => {
                let base = self.operand()?;
                match self.take(&["^"]) {
                    Some(power) => Kind::Chain(base.into(), vec![(power, self.signed()?)]),
                    None => base.kind,
                }
            }
        };
        self.depth -= 1;
        Ok(Expr { kind, span: self.since(start) })
    }

    fn operand(&mut self) -> Result<Expr, SyntaxError> {
        let start = self.here().start;
        let kind = match self.peek() {
            Token::Number(value) => {
                self.next += 1;
                Kind::Number(value)
            }
            Token::Name(name) if !RESERVED.contains(&name) => {
                self.next += 1;
                match self.take(&["("]) {
                    Some(_) => Kind::Call(name.into(), self.arguments()?),
                    None => Kind::Name(name.into()),
                }
            }
            Token::Sign("(") => {
                self.next += 1;
                let inner = self.expression()?;
                self.close()?;
                inner.kind
            }
            _ => return Err(self.unexpected("a number, a name or a bracket", "complete the formula")),
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn arguments(&mut self) -> Result<Vec<Expr>, SyntaxError> {
        let mut arguments = Vec::new();
        loop {
            let mut argument = self.expression()?;
            if let Kind::Name(name) = &argument.kind
                && self.take(&["="]).is_some()
            {
                let kind = Kind::Binding(name.clone(), self.expression()?.into());
                argument = Expr { kind, span: self.since(argument.span.start) };
            }
            arguments.push(argument);
            if self.take(&[","]).is_none() {
                self.close()?;
                return Ok(arguments);
            }
        }
    }

    fn close(&mut self) -> Result<(), SyntaxError> {
        self.take(&[")"]).map(drop).ok_or_else(|| self.after_formula("`)`", "close the bracket"))
    }
}
