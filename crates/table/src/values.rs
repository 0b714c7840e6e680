//! Reading whole columns as numbers, readings or times.

use crate::dates::{self, Order};
use crate::error::quote;
use crate::number::{self, fits};
use crate::{Column, DecimalMark, Reading, Table, TableError};

impl Table {
    /// A column as the program gave it; or from a file, as numbers if all its cells are, infinities included.
    pub fn column(&self, column: usize) -> Column {
        let cells = &self.columns[column];
        if let Some(values) = cells.given_numbers() {
            return Column::Numbers(values.to_vec());
        }
        let number = |cell: &str| match number::reading(cell, cells.mark) {
            Some(Reading::Value(value)) => Some(value),
            Some(Reading::Missing) => Some(f64::NAN),
            _ => cell.parse().ok(),
        };
        let numbers = (!cells.verbatim).then(|| cells.iter().map(number).collect()).flatten();
        numbers.map_or_else(|| Column::Text(cells.iter().map(String::from).collect()), Column::Numbers)
    }

    /// Whether a column is still the one that stands in the same place of `original`, of which this is a copy.
    pub fn keeps_column(&self, original: &Table, column: usize) -> bool {
        let (own, Some(other)) = (&self.columns[column], original.columns.get(column)) else { return false };
        match (own.given_numbers(), other.given_numbers()) {
            (None, None) => own.iter().eq(other.iter()),
            (own, other) => own.zip(other).is_some_and(|(own, other)| std::ptr::eq(own, other)),
        }
    }

    /// The column as finite numbers, with NaN for missing values.
    pub fn numbers(&self, column: usize) -> Result<Vec<f64>, TableError> {
        if let Some(values) = self.columns[column].readable_numbers() {
            return Ok(values.to_vec());
        }
        let mark = self.columns[column].mark;
        self.convert(column, |cell| match number::reading(cell, mark) {
            Some(Reading::Value(value)) => Ok(value),
            Some(Reading::Missing) => Ok(f64::NAN),
            Some(_) => Err("is a limit, which only an observed quantity may have; write a number"),
            None => Err(why_no_number(cell, mark)),
        })
    }

    /// The column as measurements, which may be missing or beyond a limit.
    pub fn readings(&self, column: usize) -> Result<Vec<Reading>, TableError> {
        if let Some(values) = self.columns[column].readable_numbers() {
            let reading = |&value: &f64| if value.is_nan() { Reading::Missing } else { Reading::Value(value) };
            return Ok(values.iter().map(reading).collect());
        }
        let mark = self.columns[column].mark;
        self.convert(column, |cell| number::reading(cell, mark).ok_or_else(|| why_no_number(cell, mark)))
    }

    /// Whether every cell is a number, a limit or missing, so that [`Table::readings`] succeeds.
    pub fn is_numeric(&self, column: usize) -> bool {
        let cells = &self.columns[column];
        cells.readable_numbers().is_some() || cells.iter().all(|cell| number::reading(cell, cells.mark).is_some())
    }

    /// Whether most filled cells are numbers. Such a column is more likely numbers with a slip than labels.
    pub fn is_mostly_numeric(&self, column: usize) -> bool {
        self.columns[column].is_mostly_numeric()
    }

    /// The column as seconds since 1970-01-01T00:00, with NaN for missing values. Times count as UTC unless they
    /// have an offset, and numbers as a spreadsheet's days.
    pub fn timestamps(&self, column: usize) -> Result<Vec<f64>, TableError> {
        let cells = &self.columns[column];
        let read = |cell: &str, order| match number::reading(cell, cells.mark) {
            Some(Reading::Missing) => Some(f64::NAN),
            Some(Reading::Value(days)) => dates::serial(days).or_else(|| dates::timestamp(cell)),
            _ => dates::spelled(cell, order),
        };
        let mut settled = None;
        let mut doubtful = None;
        for (row, cell) in cells.iter().enumerate() {
            match (read(cell, Order::DayFirst), read(cell, Order::MonthFirst)) {
                (Some(_), None) => settled = Some(Order::DayFirst),
                (None, Some(_)) => settled = Some(Order::MonthFirst),
                (Some(one), Some(other)) if one.to_bits() != other.to_bits() => doubtful = doubtful.or(Some(row)),
                _ => {}
            }
            if settled.is_some() {
                break;
            }
        }
        let times = self.convert(column, |cell| {
            read(cell, settled.unwrap_or(Order::DayFirst)).ok_or_else(|| {
                if read(cell, Order::DayFirst).or(read(cell, Order::MonthFirst)).is_some() {
                    "has day and month in another order than the dates above it; write dates as 2024-01-31"
                } else {
                    "is not a date; write it as 2024-01-31 or 2024-01-31 14:30:00"
                }
            })
        })?;
        match (settled, doubtful) {
            (None, Some(row)) => Err(self.cell_error(
                row,
                column,
                "could have the day or the month first, and no date in the column settles it; write dates as 2024-01-31",
            )),
            _ => Ok(times),
        }
    }

    fn convert<T>(&self, column: usize, read: impl Fn(&str) -> Result<T, &'static str>) -> Result<Vec<T>, TableError> {
        let mut values = Vec::with_capacity(self.rows());
        for (row, cell) in self.columns[column].iter().enumerate() {
            values.push(read(cell).map_err(|fault| self.cell_error(row, column, fault))?);
        }
        Ok(values)
    }

    fn cell_error(&self, row: usize, column: usize, fault: &str) -> TableError {
        let message = format!("{} {fault}", quote(self.columns[column].get(row)));
        TableError::at_line(&self.name, self.line(row), message).in_column(&self.headings[column])
    }
}

fn why_no_number(cell: &str, mark: DecimalMark) -> &'static str {
    let (with_point, with_comma) = (fits(cell, DecimalMark::Point), fits(cell, DecimalMark::Comma));
    if with_point && with_comma && !mark.is_comma() {
        "is ambiguous, as its comma could mark decimals or thousands; write it with a decimal point and no commas"
    } else if with_point && with_comma {
        "is ambiguous among decimal commas, as its point could mark thousands; use one mark throughout, for decimals"
    } else if with_point && mark.is_comma() {
        "has a decimal point where other numbers have decimal commas; use one mark throughout"
    } else if with_point || with_comma {
        "has a comma where decimal points are expected; write it with a decimal point and no commas"
    } else if cell.parse::<f64>().is_ok() || cell.ends_with('∞') {
        "is not a finite number; correct it, or leave the cell empty"
    } else if cell.starts_with('#') {
        "is a spreadsheet error; correct its formula, or leave the cell empty"
    } else if dates::is_date_or_time(cell) {
        "is a date or a time of day, where a number is needed; give the time elapsed, or a range of dates for t"
    } else if cell.starts_with('(') || cell.ends_with('-') {
        "is not a number; write a negative number with a minus sign in front"
    } else {
        "is not a number; write the number alone, without units or remarks, or leave the cell empty"
    }
}
