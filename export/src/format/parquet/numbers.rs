//! Reads decimal numbers exactly, or not at all.

use std::fmt::LowerExp;
use std::str::FromStr;

use super::Fault;
use super::schema::MAX_PRECISION;

pub(super) const NO_NUMBER: Fault = "is not a number";
pub(super) const OUT_OF_RANGE: Fault = "is out of its type's range";
const TOO_FINE: Fault = "has more decimal places than its type";
const TOO_EXACT: Fault = "has more digits than its type keeps";

/// No double has more, written out in full.
const MAX_FLOAT_DIGITS: usize = 767;

/// A number as its significant digits, times a power of ten.
pub(super) struct Digits<'a> {
    is_negative: bool,
    /// Those before the point, and those after it.
    parts: [&'a [u8]; 2],
    exponent: i64,
}

impl<'a> Digits<'a> {
    pub(super) fn parse(mut text: &'a [u8]) -> Result<Self, Fault> {
        let is_negative = take_sign(&mut text);
        let mut whole = take_digits(&mut text);
        let mut fraction = if take_any(&mut text, b".") { take_digits(&mut text) } else { &[] };
        let mut exponent = 0;
        if take_any(&mut text, b"eE") {
            let sign = if take_sign(&mut text) { -1 } else { 1 };
            let digits = Some(take_digits(&mut text)).filter(|digits| !digits.is_empty()).ok_or(NO_NUMBER)?;
            exponent =
                sign * digits.iter().fold(0, |sum, digit| (10 * sum + i64::from(digit - b'0')).min(1 << 40));
        }
        if !text.is_empty() || whole.len() + fraction.len() == 0 {
            return Err(NO_NUMBER);
        }

        while let [rest @ .., b'0'] = fraction {
            fraction = rest;
        }
        exponent -= fraction.len() as i64;
        while let ([rest @ .., b'0'], []) = (whole, fraction) {
            (whole, exponent) = (rest, exponent + 1);
        }
        while take_any(&mut whole, b"0") {}
        while whole.is_empty() && take_any(&mut fraction, b"0") {}
        Ok(Self { is_negative, parts: [whole, fraction], exponent })
    }

    /// The number of units of `10^-scale` that it is.
    pub(super) fn scaled(&self, scale: u8) -> Result<i128, Fault> {
        if self.count() == 0 {
            return Ok(0);
        }
        let zeros = usize::try_from(self.exponent + i64::from(scale)).map_err(|_| TOO_FINE)?;
        if self.count() + zeros > MAX_PRECISION {
            return Err(OUT_OF_RANGE);
        }
        let digits = self.iter().fold(0, |sum, digit| 10 * sum + u128::from(digit - b'0'));
        let units = (digits * 10_u128.pow(zeros as u32)) as i128;
        Ok(if self.is_negative { -units } else { units })
    }

    fn count(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    fn iter(&self) -> impl Iterator<Item = &u8> {
        self.parts[0].iter().chain(self.parts[1])
    }

    fn is_spelt(&self, text: &str) -> bool {
        Digits::parse(text.as_bytes())
            .is_ok_and(|other| other.exponent == self.exponent && other.iter().eq(self.iter()))
    }
}

/// The nearest float, provided that it prints as the same digits again. Any `safe_digits` do.
pub(super) fn float<F>(text: &[u8], safe_digits: u32) -> Result<F, Fault>
where
    F: FromStr + LowerExp + Into<f64> + Copy,
{
    let value: F = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(NO_NUMBER)?;
    // Otherwise it is a word: NaN or infinity.
    let Ok(digits) = Digits::parse(text) else { return Ok(value) };
    let (count, size) = (digits.count(), value.into().abs());
    if count > 0 && (size == 0.0 || size.is_infinite()) {
        return Err(OUT_OF_RANGE);
    }
    let is_kept = count == 0
        || count <= safe_digits as usize && size >= f32::MIN_POSITIVE.into()
        || digits.is_spelt(&format!("{value:e}"))
        || count <= MAX_FLOAT_DIGITS && digits.is_spelt(&format!("{value:.*e}", count - 1));
    if is_kept { Ok(value) } else { Err(TOO_EXACT) }
}

/// Takes the next byte if it is one of `choices`.
pub(super) fn take_any(text: &mut &[u8], choices: &[u8]) -> bool {
    let is_next = text.first().is_some_and(|next| choices.iter().any(|choice| choice == next));
    *text = &text[usize::from(is_next)..];
    is_next
}

pub(super) fn take_digits<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let digits;
    (digits, *text) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    digits
}

/// Whether it is a minus.
fn take_sign(text: &mut &[u8]) -> bool {
    !take_any(text, b"+") && take_any(text, b"-")
}
