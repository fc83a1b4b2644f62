//! A spreadsheet's number formats, such as `#,##0`, `0.0%` and `$#,##0.00;($#,##0.00)`.

use std::str::FromStr;

const MAX_PLACES: usize = 20;

#[derive(Clone, Debug)]
pub struct NumberFormat {
    /// As it was written.
    pub text: String,
    positive: Section,
    negative: Option<Section>,
}

#[derive(Clone, Debug)]
struct Section {
    before: String,
    after: String,
    grouped: bool,
    least_whole: usize,
    least_places: usize,
    most_places: usize,
    /// The power of ten by which a number is multiplied: 2 for `%`, and -3 for each last comma.
    shift: isize,
}

impl FromStr for NumberFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sections: Option<Vec<_>> = text.split(';').map(Section::read).collect();
        match sections.as_deref() {
            Some([positive, rest @ ..]) if rest.len() <= 1 => Ok(Self {
                text: text.to_owned(),
                positive: positive.clone(),
                negative: rest.first().cloned(),
            }),
            _ => Err("write a format as a spreadsheet does, such as #,##0 or 0.0% or \
                      $#,##0.00;($#,##0.00)"
                .to_owned()),
        }
    }
}

impl NumberFormat {
    /// `number` is in plain digits, which are rounded as people round them. Anything else stays.
    pub fn show(&self, number: &str) -> String {
        let digits = number.strip_prefix('-').unwrap_or(number);
        if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return number.to_owned();
        }
        let is_negative = digits != number;
        let section = self.negative.as_ref().filter(|_| is_negative).unwrap_or(&self.positive);
        match section.show(digits) {
            (_, true) => self.positive.show("0").0,
            (shown, _) if is_negative && self.negative.is_none() => format!("-{shown}"),
            (shown, _) => shown,
        }
    }
}

impl Section {
    fn read(text: &str) -> Option<Self> {
        let start = text.find(['#', '0'])?;
        let end = text[start..].find(|c| !"#0,.".contains(c)).map_or(text.len(), |at| start + at);
        let (before, pattern, after) = (&text[..start], &text[start..end], &text[end..]);
        let scaled = pattern.trim_end_matches(',');
        let (whole, places) = scaled.split_once('.').unwrap_or((scaled, ""));
        let is_plain =
            !places.contains([',', '.']) && !before.ends_with('.') && !after.contains(['#', '0']);
        (is_plain && places.len() <= MAX_PLACES && pattern.len() <= 2 * MAX_PLACES).then(|| Self {
            before: before.replace('"', ""),
            after: after.replace('"', ""),
            grouped: whole.contains(','),
            least_whole: whole.matches('0').count(),
            least_places: places.rfind('0').map_or(0, |at| at + 1),
            most_places: places.len(),
            shift: 2 * isize::from(text.contains('%'))
                - 3 * (pattern.len() - scaled.len()) as isize,
        })
    }

    /// Also says whether it rounds to zero.
    fn show(&self, number: &str) -> (String, bool) {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // Zeros on both sides leave room to shift, to carry and to round.
        let room = "0".repeat(self.shift.unsigned_abs() + 2 * MAX_PLACES + 1);
        let mut digits = format!("{room}{whole}{fraction}{room}").into_bytes();
        let point = (room.len() + whole.len()).saturating_add_signed(self.shift);
        let rounds_up = digits[point + self.most_places] >= b'5';
        digits.truncate(point + self.most_places);
        for digit in digits.iter_mut().rev().filter(|_| rounds_up) {
            *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
            if *digit != b'0' {
                break;
            }
        }
        let digits = String::from_utf8_lossy(&digits);
        let (whole, places) =
            (digits[..point].trim_start_matches('0'), digits[point..].trim_end_matches('0'));
        let is_zero = whole.is_empty() && places.is_empty();
        let whole = format!("{whole:0>0$}", self.least_whole.max(usize::from(places.is_empty())));
        let mut shown = self.before.clone();
        for (place, digit) in whole.char_indices() {
            shown.extend(
                (self.grouped && place > 0 && (whole.len() - place) % 3 == 0).then_some(','),
            );
            shown.push(digit);
        }
        let places = format!("{places:0<0$}", self.least_places);
        shown.extend((!places.is_empty()).then_some('.'));
        (shown + &places + &self.after, is_zero)
    }
}

#[test]
fn numbers_are_shown_as_a_spreadsheet_shows_them() {
    for (format, number, shown) in [
        ("#,##0", "-1234567.5", "-1,234,568"),
        ("#,##0", "999.5", "1,000"),
        ("#,##0", "-0.4", "0"),
        ("#,##0", "9007199254740993", "9,007,199,254,740,993"),
        ("0.00", "1.005", "1.01"),
        ("0.0#", "2", "2.0"),
        ("0.0%", "0.1234", "12.3%"),
        ("#,##0.0,,\"M\"", "1250000", "1.3M"),
        ("$#,##0;($#,##0)", "-1200", "($1,200)"),
        ("#,##0", "NaN", "NaN"),
    ] {
        assert_eq!(format.parse::<NumberFormat>().unwrap().show(number), shown);
    }
    for mistake in ["", "money", "#.##0,00", "0;0;0", "0 0"] {
        assert!(mistake.parse::<NumberFormat>().is_err(), "{mistake}");
    }
}
