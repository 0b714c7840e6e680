//! Files as people save them give the same table as a clean one, or a message that names the cause.

use std::path::Path;

use backsolve_table::Table;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const CLEAN: &str = "t,C\n0.5,-1250.25\n2,0.001\n";

fn csv(table: &Table) -> String {
    let mut bytes = Vec::new();
    table.write_csv(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn parse(text: &str) -> Table {
    Table::parse("a.csv", text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

#[test]
fn other_spellings_need_no_note() {
    for text in [
        CLEAN,
        "\u{feff}t,C\r\n0.5,-1250.25\r\n2,0.001",
        "t,C\r0.5,-1250.25\r\r2,0.001\r",
        "t;C\n0,5;-1250,25\n2;0,001\n",
        "t\tC\n0,5\t-1 250,25\n2\t1,0E-3\n",
        "  t      C\n 0.5  -1250.25\n 2.0  1D-3\n",
        "t C\n0,5 -1250,25\n2 0,001\n",
        "t|C\n.5|−1250.25\n+２|1e-3\n",
        "sep=;\nt;C\n0.5;-1250.25\n2;0.001\n",
        " t , \"C\"\n\"0.5\", -1250.25 \n   \n2,0.001\n",
        ",t,C,\n,0.5,-1250.25,\n,2,0.001,\n,,,\n",
        "t,C\n\"0,5\",\"-1250,25\"\n2,\"0,001\"\n",
        "# t C\n0.5 -1250.25\n2 0.001\n",
        "#t,C\n0.5,-1250.25\n2,0.001\n",
    ] {
        let table = parse(text);
        assert_eq!((csv(&table).as_str(), table.notes()), (CLEAN, &[][..]), "{text:?}");
    }
}

#[test]
fn what_is_skipped_or_assumed_is_noted() {
    for (above, below, note) in [
        ("Pump test, site 3, July\n\nt,C\n", "", "line 1 above the headings: \"Pump test site 3 July\""),
        ("Site,North\nRate,5\nExported,2024-01-31\nt,C\n", "", "lines 1, 2, 3 above"),
        ("2024-01-31\nt,C\n", "", "line 1 above"),
        ("# rate, 5\n# t,C\n", "", "line 1 above"),
        ("# t,C\n# made by the logger\n", "", "line 2 between"),
        ("t,C\n# first, rough\n", "", "line 2 between"),
        ("When,What\nt,C\n", "", "line 1 above"),
        ("t,C\nmin,mg/L\n", "", "line 2 between the headings and the values: \"min mg/L\""),
        ("t,C\n-,-\n", "", "line 2 between"),
        ("t,C\n[fortnight],(-)\n", "", "line 2 between"),
        ("t,C\n", "#3,4\n", "comments on line 4"),
        ("t,C\n", "t,C\n", "repeated headings on line 4"),
        ("t,C\n", "Total,-1250.249\nEnd of export\n", "below the values, on lines 4, 5"),
    ] {
        let table = parse(&format!("{above}0.5,-1250.25\n2,0.001\n{below}"));
        assert_eq!(csv(&table), CLEAN, "{above:?} {below:?}");
        assert!(table.notes().concat().contains(note), "{:?}", table.notes());
    }
    for text in ["t;C\n0,5;-1.250,25\n2;0,001\n", "t,C\n0.5,\"-1,250.25\"\n2,0.001\n"] {
        assert_eq!(csv(&parse(text)), CLEAN);
        assert!(parse(text).notes()[0].contains("thousands in column \"C\""));
    }
}

#[test]
fn unusual_tables_keep_every_row() {
    for (text, expected) in [
        ("x\n1,5\n2,25\n", "x\n1.5\n2.25\n"),
        ("Time (min)\n1\n2\n", "Time (min)\n1\n2\n"),
        ("Time (min) Head (m)\n1 2\n", "Time (min),Head (m)\n1,2\n"),
        ("well name   water level\nNorth 1   2\n", "well name,water level\nNorth 1,2\n"),
        ("run id\ty\nRun 1\t2\n", "run id,y\nRun 1,2\n"),
        ("a\tb\tc\n1\t\t3\n4\t\t\n", "a,b,c\n1,,3\n4,,\n"),
        ("well,y\nA,dry\nB,1\nC,dry\nD,2\n", "well,y\nA,dry\nB,1\nC,dry\nD,2\n"),
        ("x,y\n1,2\nbad,bad\n3,4\n", "x,y\n1,2\nbad,bad\n3,4\n"),
        ("well,y\nA,1\n\nwell,y\nB,2\n", "well,y\nA,1\nB,2\n"),
        ("x,y\n1,2\n3;4\n", "x,y\n1,2\n3;4,\n"),
        ("x,y\nNA,NA\n#N/A,4\n", "x,y\n,\n,4\n"),
        ("well,y\n#1,2\n#2,3\n", "well,y\n#1,2\n#2,3\n"),
        ("a,b\nred,green\nblue,pink\n", "a,b\nred,green\nblue,pink\n"),
        ("t,10,20\n1,2,3\n", "t,10,20\n1,2,3\n"),
        ("Depths,cm,logger\n\nt,h,m\n1,2,3\n", "t,h,m\n1,2,3\n"),
        (",x\n0,5\n1,6\n", "column 1,x\n0,5\n1,6\n"),
        ("x,y,note\n1,2,a;b\n3,4\n", "x,y,note\n1,2,a;b\n3,4,\n"),
        ("x;y\n1,234;5,678\n", "x,y\n1.234,5.678\n"),
        ("x,note\n1.234,\"1,2\"\n2.345,ok\n", "x,note\n1.234,\"1,2\"\n2.345,ok\n"),
        ("x,y\n1,2,# checked\n", "x,y\n1,2\n"),
    ] {
        assert_eq!(csv(&parse(text)), expected, "{text:?}");
    }
}

#[test]
fn encodings_are_recognised() {
    assert_eq!(Table::parse("a.csv", b"\xb5g/L\n1\n").unwrap().headings(), ["µg/L"]);
    let text = "Tiefe (µm);Wärme (°C)\n1;2\n";
    let wide = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let latin: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for bytes in
        [wide(u16::to_le_bytes), wide(u16::to_be_bytes), latin, text.into(), text.replace('ä', "a\u{308}").into()]
    {
        assert_eq!(Table::parse("a.csv", &bytes).unwrap().headings(), ["Tiefe (µm)", "Wärme (°C)"]);
    }
}

#[test]
fn lines_count_what_was_skipped() {
    let table = parse("Title\r\n\r\nx,y\r\n1,\"a\r\nb\"\r\n\r\n\r\n# c\r\n2,d\r\n3,e");
    assert_eq!([0, 1, 2].map(|row| table.line(row)), [4, 9, 10]);
}

#[test]
fn refusals_name_the_place_and_the_cause() {
    for (text, expected) in [
        ("", "a.csv: the table is empty"),
        ("x,y\n", "headings but no rows"),
        ("1,2\n3,4\n", "line 1: the table starts with values"),
        ("x,y\n1,5,2,5\n", "line 2: \"2\" lies beyond the last of the headings"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", "line 3: the row has fewer cells"),
        ("x,y\n1,\"a\n2,b\n3,c\n", "line 2: a quotation mark"),
        ("x\0,\0y\0\n\0a\0,\0b\0\n\0c\0,\0d\0\n\0", "save it as CSV in UTF-8"),
        ("PK\x03\x04 cut short", "cannot read the spreadsheet"),
    ] {
        let message = Table::parse("a.csv", text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn oversized_and_missing_files_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(backsolve_table::MAX_BYTES + 1).unwrap();
    assert!(Table::read(file.path(), None).unwrap_err().to_string().contains("1 GiB"));
    assert!(Table::read(Path::new("absent.csv"), None).unwrap_err().to_string().starts_with("absent.csv: cannot read"));
}

#[test]
fn spreadsheets_read_like_text() {
    for name in ["levels.xlsx", "levels.ods"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
        let table = Table::read(&path, None).unwrap();
        assert_eq!(table.headings(), ["time", "well", "h"]);
        assert_eq!(table.timestamps(0).unwrap(), [1_467_096_300.0, 1_467_158_400.0]);
        assert_eq!(table.numbers(2).unwrap(), [1.234, -2e-7]);
        assert_eq!((table.line(0), table.text(1, 1).as_ref()), (4, "7"));
        assert!(table.notes()[0].starts_with("read sheet \"Levels\""));
        assert_eq!(csv(&Table::read(&path, Some("rain")).unwrap()), "t,rain\n1,0.5\n");
        assert!(Table::read(&path, Some("Snow")).unwrap_err().to_string().contains("\"Levels\", \"Rain\""));
    }
}

#[test]
fn a_sheet_that_spans_too_many_cells_is_refused() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/stray.xlsx");
    assert!(Table::read(&path, None).unwrap_err().to_string().contains("cells"));
}

#[test]
fn nothing_panics_on_scrambled_text() {
    let pieces =
        "x|y|1|2,5|1.234|,|,|;|\t| |  |\n|\n|\n|\r|\"|#|%|NA|<|-|é|１|\0|(m)|Total|2024-01-31|1/2/24|12:30|sep=";
    let pieces: Vec<&str> = pieces.split('|').collect();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut bytes: Vec<u8> =
            (0..rng.random_range(0..30)).flat_map(|_| pieces.choose(&mut rng).unwrap().bytes()).collect();
        bytes.extend(rng.random_bool(0.1).then(|| rng.random::<u8>()));
        let Ok(table) = Table::parse("a.csv", &bytes) else { continue };
        for column in 0..table.headings().len() {
            assert_eq!(table.readings(column).is_ok(), table.is_numeric(column));
            let _ = (table.numbers(column), table.timestamps(column), table.require("z", &[]));
        }
        let saved: Table = serde_json::from_str(&serde_json::to_string(&table).unwrap()).unwrap();
        assert_eq!(csv(&saved), csv(&table));
        accepted += 1;
    }
    assert!(accepted > 500);
}
