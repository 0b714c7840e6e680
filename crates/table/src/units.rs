//! Telling a row of units from a row of headings.

const PREFIXES: [&str; 12] = ["", "k", "M", "G", "h", "d", "c", "m", "µ", "μ", "u", "n"];
const SYMBOLS: &str = "m g s l L mol M Pa bar N J W Wh V A Ah Hz S Ω K eq Bq";
const WORDS: &str = "sec secs second seconds min mins minute minutes h hr hrs hour hours d day days week weeks a y yr \
    year years ft feet in inch metre metres meter meters gal gpm cfs lb psi atm ppm ppb ppt psu ntu rpm rad deg degc \
    degf c f celsius kelvin volts percent pct count counts unit units unitless dimensionless none text date utc ts rn \
    avg smp tot eur usd pcs";

/// Whether most of the filled cells are units.
pub(crate) fn are_units(cells: &[String]) -> bool {
    let filled = cells.iter().filter(|cell| !cell.is_empty());
    2 * filled.clone().filter(|cell| is_unit(cell)).count() > filled.count()
}

fn is_unit(cell: &str) -> bool {
    let lower = cell.to_lowercase();
    if cell.starts_with(['(', '[', '°', '%', '‰']) || lower.contains("yyyy") || lower.contains("hh:mm") {
        return true;
    }
    // Digits, signs and slashes join the factors of a unit such as m3/s or mg L-1.
    let mut factors = cell.split(|c: char| !c.is_alphabetic() && c != '_').filter(|factor| !factor.is_empty());
    factors.all(|factor| {
        WORDS.split(' ').any(|word| factor.eq_ignore_ascii_case(word))
            || SYMBOLS.split(' ').any(|symbol| factor.strip_suffix(symbol).is_some_and(|rest| PREFIXES.contains(&rest)))
    })
}
