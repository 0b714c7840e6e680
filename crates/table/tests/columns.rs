//! Finding, reading and writing columns.

use backsolve_table::{Column, Reading, Table, timestamp};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn parse(text: &str) -> Table {
    Table::parse("a.csv", text.as_bytes()).unwrap()
}

/// A table whose second column holds the cells.
fn column(cells: &[&str]) -> Table {
    parse(&cells.iter().fold("n\tv\n".to_owned(), |text, cell| text + "1\t" + cell + "\n"))
}

fn csv(table: &Table) -> String {
    let mut bytes = Vec::new();
    table.write_csv(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn another_case_matches_only_when_unambiguous() {
    let table = parse("T,Depth,ab,AB,x,x\n1,2,3,4,5,6\n");
    assert_eq!(table.find("T", &["t"]), Ok(Some(0)));
    assert_eq!(table.find("t", &["t"]), Ok(Some(0)));
    assert_eq!(table.find("t", &["T"]), Ok(None));
    assert_eq!(table.find("depth", &["DEPTH"]), Ok(None));
    assert_eq!(table.find("Ab", &[]), Ok(None));
    assert!(table.find("x", &[]).unwrap_err().to_string().contains("columns 5 and 6"));
    assert!(table.require("deptj", &[]).unwrap_err().to_string().ends_with("did you mean \"Depth\"?"));
}

#[test]
fn readings_may_be_missing_or_limits() {
    let table = column(&["1,5", "NA", "< 0,005", "≥10"]);
    let expected = [Reading::Value(1.5), Reading::Missing, Reading::Below(0.005), Reading::Above(10.0)];
    assert_eq!(table.readings(1).unwrap(), expected);
    assert_eq!(table.text(1, 1), "");
    assert!(
        table.numbers(1).unwrap_err().to_string().starts_with("a.csv, line 4, column \"v\": \"< 0,005\" is a limit")
    );
}

#[test]
fn doubtful_numbers_are_refused() {
    for (cells, expected) in [
        (["1", "inf"], "not a finite number"),
        (["1", "1e999"], "not a finite number"),
        (["1", "1,234"], "ambiguous"),
        (["1,5", "2.5"], "one mark throughout"),
        (["1,5", "2.125"], "one mark throughout"),
        (["1.5", "2,5"], "decimal points are expected"),
        (["1.5", "2,125"], "ambiguous"),
        (["1", "12 34"], "not a number"),
        (["1", "#DIV/0!"], "spreadsheet error"),
    ] {
        let message = column(&cells).numbers(1).unwrap_err().to_string();
        assert!(message.contains("line 3") && message.contains(expected), "{message}");
    }
}

#[test]
fn dates_have_many_spellings() {
    let expected = 1_467_139_500.0;
    assert_eq!(timestamp("2016-06-28T18:45:00"), Some(expected));
    assert_eq!(timestamp("1970-01-02"), Some(86_400.0));
    assert_eq!(timestamp("2016-02-30"), None);
    for cell in [
        "2016-06-28T18:45",
        "2016-06-28 20:45:00+02:00",
        "2016-06-28 20:45:00 +0200",
        "2016-06-28T18:45:00.000Z",
        "2016-06-28 18:45 UTC",
        "2016/06/28 18:45",
        "28.06.2016 18:45:00",
        "28/6/16 18:45",
        "6/28/2016 6:45 PM",
        "28-Jun-2016 18:45",
        "June 28, 2016, 6:45:00 pm",
        "42549.78125",
    ] {
        assert_eq!(column(&[cell]).timestamps(1), Ok(vec![expected]), "{cell}");
    }
}

#[test]
fn the_column_must_settle_day_and_month() {
    let day = 86_400.0;
    assert_eq!(column(&["02/01/1970", "13/01/1970"]).timestamps(1), Ok(vec![day, 12.0 * day]));
    assert_eq!(column(&["02/01/1970", "01/13/1970"]).timestamps(1), Ok(vec![31.0 * day, 12.0 * day]));
    for (cells, expected) in [
        (["01/01/1970", "02/01/1970"], "day or the month first"),
        (["13/01/1970", "01/13/1970"], "another order"),
        (["1970-01-01", "12"], "not a date"),
    ] {
        let message = column(&cells).timestamps(1).unwrap_err().to_string();
        assert!(message.contains("line 3") && message.contains(expected), "{message}");
    }
}

#[test]
fn written_text_stays_text() {
    let table = parse("id;=x;y;well\n007;-1,5;1;\"=1+1\"\n008;2,0;2;a,b\x1b[0m\n").with_columns(vec![
        ("y".into(), Column::Numbers(vec![1e-7, f64::NAN])),
        ("label".into(), Column::Text(vec!["1.10".into(), "-2".into()])),
    ]);
    assert_eq!(csv(&table), "id,'=x,y,well,label\n007,-1.5,1e-7,'=1+1,1.10\n008,2,,\"a,b\u{fffd}[0m\",-2\n");
}

#[test]
fn numbers_survive_writing_exactly() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let values: Vec<f64> = (0..5000).map(|_| f64::from_bits(rng.random())).filter(|value| value.is_finite()).collect();
    let table = Table::from_columns("made", vec![("x".into(), Column::Numbers(values.clone()))]).unwrap();
    assert_eq!(parse(&csv(&table)).numbers(0).unwrap(), values);
}

#[test]
fn columns_of_unequal_length_are_refused() {
    let columns = vec![("x".into(), Column::Numbers(vec![1.0])), ("y".into(), Column::Text(Vec::new()))];
    assert!(Table::from_columns("made", columns).unwrap_err().to_string().contains("\"y\" has 0 values, not 1"));
    let edited = serde_json::to_string(&parse("x\n1\n2\n")).unwrap().replace("\"1\",", "");
    assert!(serde_json::from_str::<Table>(&edited).is_err());
}
