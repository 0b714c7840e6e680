//! How text is grouped, and what is refused.

use backsolve_formula::syntax::{self, Expr, Holds, Kind, MOST_NESTING};

/// A formula with every grouping in brackets.
fn show(expr: &Expr) -> String {
    match &expr.kind {
        Kind::Number(value) => value.to_string(),
        Kind::Name(name) => name.clone(),
        Kind::Negated(inner) => format!("(-{})", show(inner)),
        Kind::Chain(first, rest) => {
            rest.iter().fold(show(first), |left, (sign, right)| format!("({left} {sign} {})", show(right)))
        }
        Kind::Call(name, arguments) => format!("{name}[{}]", list(arguments)),
        Kind::Binding(name, value) => format!("{name}: {}", show(value)),
    }
}

fn list(exprs: &[Expr]) -> String {
    exprs.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn statements(text: &str) -> Vec<String> {
    let (statements, errors) = syntax::statements(text);
    assert_eq!(errors, []);
    let ending = |holds: &Holds| match holds {
        Holds::Everywhere => String::new(),
        Holds::At(name, _, positions) => format!(" at {name}: {}", list(positions)),
        Holds::On(name, _) => format!(" on {name}"),
        Holds::When(test) => format!(" when {}", show(test)),
    };
    statements.iter().map(|own| format!("{} = {}{}", show(&own.left), show(&own.right), ending(&own.holds))).collect()
}

#[test]
fn grouping() {
    for (text, grouped) in [
        ("-x^2", "(-(x ^ 2))"),
        ("a^b^c", "(a ^ (b ^ c))"),
        ("a**-b*c", "((a ^ (-b)) * c)"),
        ("a - b - c", "((a - b) - c)"),
        ("a/b*c", "((a / b) * c)"),
        ("a + b*c^d", "(a + (b * (c ^ d)))"),
        ("(a + b)*c", "((a + b) * c)"),
        ("a + 1 < b or c and d != 2", "(((a + 1) < b) or (c and (d != 2)))"),
        ("if(a >= 0, f(b, 1), c(r = R/2))", "if[(a >= 0), f[b, 1], c[r: (R / 2)]]"),
        ("1.5e-3 + .5 + 2. + 1E2", "(((0.0015 + 0.5) + 2) + 100)"),
        ("θ₀ − 2·α ≤ 1", "((θ₀ - (2 * α)) <= 1)"),
        ("d*depth + gamma*gamma(delta)", "((d * depth) + (gamma * gamma[delta]))"),
    ] {
        assert_eq!(show(&syntax::formula(text).unwrap()), grouped);
    }
}

#[test]
fn errors_point_at_their_cause_and_give_a_remedy() {
    for (text, cause, remedy) in [
        ("a < x < b", "<", "a < x and x < b"),
        ("2x", "x", "`*`"),
        ("(a)(b)", "(", "`*`"),
        ("0,5", ",", "point"),
        ("1.2.3", "1.2.3", "numbers like"),
        ("1e999", "1e999", "numbers like"),
        ("θ + (b", "(", "`)`"),
        ("a + b)", ")", "remove"),
        ("a[1]", "[", "round brackets"),
        ("x²", "²", "x^2"),
        ("u'", "'", "dt(u)"),
        ("a = b", "=", "`==`"),
        ("a * / b", "/", "complete"),
        ("a +", "", "complete"),
    ] {
        let error = syntax::formula(text).unwrap_err();
        assert!(text[error.span.clone()].contains(cause) && error.remedy.contains(remedy), "{text}: {error:?}");
    }
}

#[test]
fn reserved_words_are_not_names() {
    for word in ["at", "on", "when", "and", "or"] {
        assert!(!syntax::is_name(word) && syntax::formula(&format!("2*{word}")).is_err());
    }
    assert!(["onset", "atom", "_a1", "θ₀"].into_iter().all(syntax::is_name));
    assert!(!["", "2a", "a b", "a-b"].into_iter().any(syntax::is_name));
}

#[test]
fn endings_of_statements() {
    let text =
        "dt(u) = 1  # a comment\n\nu = 0 at x = L\r\nu = u + 1 at t = 24, 48\nu = 0 on boundary\nV = 0 when V > 4";
    let expected =
        ["dt[u] = 1", "u = 0 at x: L", "u = (u + 1) at t: 24, 48", "u = 0 on boundary", "V = 0 when (V > 4)"];
    assert_eq!(statements(text), expected);
}

#[test]
fn an_open_bracket_or_a_last_operator_continues_a_line() {
    assert_eq!(statements("u = (a  # first\n + b)\nv = a +\n b"), ["u = (a + b)", "v = (a + b)"]);
    assert_eq!(syntax::statements("u = a\n + b").1.len(), 1);
}

#[test]
fn a_bad_line_does_not_hide_the_others() {
    let (parsed, errors) = syntax::statements("u = 2a\nv = 1\nw = 0 at x");
    assert_eq!((parsed.len(), errors.len()), (1, 2));
}

#[test]
fn nesting_is_limited_and_length_is_not() {
    for (open, close) in [("(", ")"), ("-", ""), ("f(", ")"), ("a^", "")] {
        let nested = |depth| syntax::formula(&format!("{}a{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(MOST_NESTING - 1).is_ok());
        assert!(nested(100_000).unwrap_err().message.contains("nested"));
    }
    let sum = syntax::formula(&vec!["a"; 100_000].join(" + ")).unwrap();
    assert!(matches!(sum.kind, Kind::Chain(_, rest) if rest.len() == 99_999));
}
