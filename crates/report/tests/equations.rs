//! Typeset formulas keep the meaning of their text.

use backsolve_report::{Notation, Page};

/// The MathML of a formula, with braces for a fraction and for a power, and no other markup.
fn typeset(text: &str) -> String {
    let notation = Notation { coordinates: vec!["x", "t"], functions: vec!["lap"] };
    let mut page = Page::new("");
    page.definitions(&[notation.definition("f", &[], &formula::syntax::formula(text).unwrap())]);
    let html = page.render();
    let math = html.split_once("<mo>=</mo>").unwrap().1.split_once("</math>").unwrap().0;
    let marks = [("<mfrac>", "over{"), ("</mfrac>", "}"), ("<msup>", "raise{"), ("</msup>", "}")];
    let marked = marks.iter().fold(math.to_owned(), |math, (tag, mark)| math.replace(tag, mark));
    marked.split('<').map(|part| part.split_once('>').map_or(part, |pair| pair.1)).collect()
}

#[test]
fn brackets_stand_where_the_meaning_needs_them() {
    for (text, expected) in [
        ("a - (b - c) + (d*e)", "a−(b−c)+de"),
        ("-(a + b)*c", "−(a+b)c"),
        ("a*-b", "a(−b)"),
        ("-a^2 + (-a)^2", "−raise{a2}+raise{(−a)2}"),
        ("(a/b)^c", "raise{(over{ab})c}"),
        ("(a + b)/c*d", "over{a+bc}⋅d"),
        ("2*3^x*rate", "2⋅raise{3x}⋅rate"),
        ("(x < 1)*theta_s", "(x&lt;1)θs"),
        ("2.5e-7^n", "raise{(2.5×raise{10−7})n}"),
        ("dxx(u) + dt(k*u)", "over{raise{∂2}u∂raise{x2}}+over{∂∂t}(ku)"),
        ("div(k*grad(u)) + lap(u)", "∇⋅(k∇u)+lap(u)"),
    ] {
        assert_eq!(typeset(text), expected, "{text}");
    }
}

#[test]
fn names_between_backticks_are_code() {
    let mut page = Page::new("");
    page.paragraph("`<k>` is free");
    page.paragraph("a lone ` stays");
    assert!(page.render().contains("<p><code>&lt;k&gt;</code> is free</p>\n<p>a lone ` stays</p>"));
}
