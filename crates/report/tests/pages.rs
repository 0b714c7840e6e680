//! What a rendered page holds, and how numbers are spelled.

use backsolve_report::{Page, Plot, Tone, printable, significant, with_error};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn render(plot: Plot) -> String {
    let mut page = Page::new("title");
    page.plots(vec![plot]);
    page.render()
}

/// The data of the first path of a class.
fn path<'a>(html: &'a str, class: &str) -> &'a str {
    html.split(&format!("class=\"{class}\" d=\"")).nth(1).unwrap().split('"').next().unwrap()
}

#[test]
fn numbers_are_rounded_for_reading() {
    for (value, digits, expected) in [
        (1.57749, 4, "1.577"),
        (1234.0, 2, "1200"),
        (0.99996, 3, "1"),
        (-2.5e-5, 4, "-2.5e-5"),
        (999_999.9, 3, "1e6"),
        (-0.0, 3, "0"),
        (f64::INFINITY, 0, "inf"),
    ] {
        assert_eq!(significant(value, digits), expected);
    }
    for (value, sd, expected) in [
        (1.5772, 0.0121, "1.577 ± 0.012"),
        (2.541e-5, 2.4e-6, "(2.54 ± 0.24)e-5"),
        (12_345.0, 678.0, "12350 ± 680"),
        (1.0, 0.0996, "1.00 ± 0.10"),
        (0.0, 0.5, "0.00 ± 0.50"),
        (-0.3, 20.0, "0 ± 20"),
        (1.5, 1e-14, "1.5 ± 1e-14"),
        (1.5, 3e9, "1.5 ± 3e9"),
        (1.5, f64::NAN, "1.5"),
    ] {
        assert_eq!(with_error(value, sd), expected);
    }
}

#[test]
fn text_is_never_markup_or_a_control_sequence() {
    assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    let text = "\"><script>\x1b";
    let mut page = Page::new(text);
    page.verdict(Tone::Bad, text);
    page.heading(text);
    page.paragraph(text);
    page.code(text);
    page.table(&[text], &[vec![text.into(); 2], Vec::new()]);
    page.plots(vec![Plot::new(text, text, text).line(0, text, &[1.0], &[1.0]).span(0.0, 1.0, text)]);
    let html = page.render();
    assert!(!html.contains("<script") && !html.contains('\x1b') && !html.contains("://"));
    assert_eq!(html.matches("&quot;&gt;&lt;script&gt;").count(), 14);
}

#[test]
fn nan_breaks_a_line_and_equal_labels_merge() {
    let (x, y) = ([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, f64::NAN, 1.0]);
    let html = render(Plot::new("", "", "").line(0, "h", &x, &y).points(0, "h", &x, &y).line(1, "", &x, &y));
    assert_eq!(path(&html, "line s0"), "M71.2 256.8 197.7 27.2M450.8 27.2h0");
    assert_eq!(html.matches("<li>").count(), 1);
}

#[test]
fn long_series_are_thinned_but_keep_their_spikes() {
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    let x: Vec<f64> = (0..200_000).map(f64::from).collect();
    let mut y: Vec<f64> = x.iter().map(|_| rng.random()).collect();
    y[123_457] = 2.0;
    let plot = Plot::new("", "", "").line(0, "", &x, &y).points(0, "", &x, &y).band(0, &x, &y, &y);
    let html = render(plot);
    assert!(html.len() < 150_000, "{}", html.len());
    assert!(render(Plot::new("", "", "").line(0, "", &y, &x)).len() < 50_000);
    for class in ["line s0", "points s0 dense", "band s0"] {
        assert!(path(&html, class).contains(" 27.2"), "{class}");
    }
}

#[test]
fn any_numbers_give_a_finite_drawing() {
    let odd = [0.0, -0.0, 1.0, 1.0 + 1e-15, -3.0, 5e-324, 1e-300, 1e300, f64::MAX, f64::MIN, f64::INFINITY, f64::NAN];
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    for case in 0..4000 {
        let mut value =
            || if rng.random_bool(0.3) { f64::from_bits(rng.random()) } else { *odd.choose(&mut rng).unwrap() };
        let [x, y, z] = [case % 5, case % 7, 3].map(|count| (0..count).map(|_| value()).collect::<Vec<_>>());
        let mut plot =
            Plot::new("", "", "").line(case, "", &x, &y).band(1, &x, &y, &z).level(z[0]).span(z[1], z[2], "");
        for (bit, option) in [Plot::log_x, Plot::log_y, Plot::diagonal].into_iter().enumerate() {
            plot = if case >> bit & 1 == 1 { option(plot) } else { plot };
        }
        let html = render(plot);
        assert!(!html.contains("NaN") && !html.contains("inf"), "{x:?} {y:?} {z:?}");
        assert!(with_error(z[0], z[1]).len() < 40 && significant(z[0], case % 20).len() < 30, "{z:?}");
    }
}

#[test]
fn a_map_shows_its_values_the_right_way_up_and_leaves_holes_empty() {
    use base64::Engine;
    let ranges = [[0.0, 2.0], [0.0, 1.0]];
    let value = |[x, y]: [f64; 2]| if (x - 1.0).hypot(y - 0.5) < 0.2 { f64::NAN } else { x + 2.0 * y };
    let values = backsolve_report::Map::places(ranges).into_iter().map(value).collect();
    let mut page = Page::new("maps");
    page.maps(&[
        backsolve_report::Map::new("<b>", ["<b>"; 2], ranges, values).marks("<b>", &[[1.0, f64::NAN], [1.0, 1.0]])
    ]);
    let html = page.render();
    assert!(!html.contains("<b>") && !html.contains("NaN") && html.len() < 20_000);

    let text = html.split_once("base64,").unwrap().1.split('"').next().unwrap();
    let bytes = base64::engine::general_purpose::STANDARD.decode(text).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
    let mut bands = vec![0; reader.output_buffer_size().unwrap()];
    let frame = reader.next_frame(&mut bands).unwrap();
    let (width, height) = (frame.width as usize, frame.height as usize);
    assert_eq!(width, 2 * height);
    let (top_right, bottom_left, centre) = (width - 1, (height - 1) * width, height / 2 * width + width / 2);
    assert_eq!([top_right, bottom_left, centre].map(|pixel| bands[pixel]), [40, 1, 0]);
}
