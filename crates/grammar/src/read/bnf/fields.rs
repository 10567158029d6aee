//! Our additions to BNF, which all start with `@`: weights, numbers and computed fields.

use crate::model::{ByteOrder, Computed, Expr, Field, Function, Part, RuleId, Value};
use crate::read::builder::Builder;
use crate::read::cursor::{Cursor, NUMERIC, is_word, tidy_name};
use crate::read::fault::Result;
use crate::read::token::Token;

const FUNCTIONS: [(&str, Function, u32); 5] = [
    ("length", Function::Length, 1),
    ("count", Function::Count, 1),
    ("internet", Function::Internet, 16),
    ("crc32", Function::Crc32, 32),
    ("adler32", Function::Adler32, 32),
];

/// The addition that starts here, if one does. Without a `builder`, the rules in it are placeholders.
pub(super) fn extension(cursor: &mut Cursor, builder: Option<&mut Builder>) -> Result<Option<Token>> {
    let start = cursor.at;
    if cursor.eat("@weight(") {
        let weight = cursor.take_while(|c| !matches!(c, ')' | '\n')).trim().parse::<f64>();
        cursor.expect(")")?;
        return match weight {
            Ok(weight) if (1e-9..=1e9).contains(&weight) => Ok(Some(Token::Weight(weight))),
            _ => cursor.fault(start, "a weight is a number from 0.000000001 to 1000000000"),
        };
    }
    let source = cursor.span(start).source as usize;
    let mut reader = FieldReader { cursor, builder, depth: 0 };
    let Some(field) = reader.field()? else { return Ok(None) };
    if let (Field::Binary { .. }, Some(builder)) = (&field, reader.builder) {
        builder.evidence[source].binary = true;
    }
    Ok(Some(Token::Leaf(Expr::Field(field))))
}

struct FieldReader<'r, 'a> {
    cursor: &'r mut Cursor<'a>,
    builder: Option<&'r mut Builder>,
    depth: u32,
}

impl FieldReader<'_, '_> {
    fn eat(&mut self, text: &str) -> bool {
        self.cursor.skip_space();
        self.cursor.eat(text)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        self.cursor.skip_space();
        self.cursor.expect(text)
    }

    fn number(&mut self) -> Result<u64> {
        let radix = if self.eat("0x") {
            16
        } else if self.eat("0b") {
            2
        } else {
            10
        };
        match self.cursor.number(radix)? {
            Some(number) => Ok(number),
            None => self.cursor.fault(self.cursor.at, "expected a number"),
        }
    }

    fn field(&mut self) -> Result<Option<Field>> {
        let start = self.cursor.at;
        let mut next = *self.cursor;
        if !next.eat("@") {
            return Ok(None);
        }
        let name = next.take_while(is_word);
        let called = next.eat("(");
        let integer =
            name.strip_prefix('u').map(|rest| rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count()));
        let integer = integer.and_then(|(width, order)| Some((width.parse::<u32>().ok()?, order)));
        if !called && integer.is_none() {
            return Ok(None);
        }
        *self.cursor = next;
        let field = match (name, integer) {
            ("copy", _) => Field::Copy(self.rule()?),
            ("dec", _) => self.digits(10)?,
            ("hex", _) => self.digits(16)?,
            ("oct", _) => self.digits(8)?,
            ("bits" | "bitsbe", _) => self.bits(ByteOrder::Big, start)?,
            ("bitsle", _) => self.bits(ByteOrder::Little, start)?,
            (
                _,
                Some((width @ 8, order @ "") | (width @ (16 | 24 | 32 | 40 | 48 | 56 | 64), order @ ("be" | "le"))),
            ) => {
                let value = if called { self.value(width)? } else { Value::Range(0, largest(width)) };
                Field::Binary {
                    bits: vec![(width, value)],
                    order: if order == "le" { ByteOrder::Little } else { ByteOrder::Big },
                }
            }
            _ => {
                let known =
                    "@u8, @u16be, @u16le and so on to @u64le, @bits, @bitsle, @dec, @hex, @oct, @copy and @weight";
                return self.cursor.fault(start, format!("unknown field `@{name}`: there are {known}"));
            }
        };
        if called {
            self.expect(")")?;
        }
        Ok(Some(field))
    }

    fn digits(&mut self, radix: u32) -> Result<Field> {
        let value = self.value(64)?;
        let start = self.cursor.at;
        match if self.eat(",") { self.number()? } else { 1 } {
            width @ 1..=64 => Ok(Field::Digits { radix, width: width as u32, value }),
            _ => self.cursor.fault(start, "a number is padded to between 1 and 64 digits"),
        }
    }

    fn bits(&mut self, order: ByteOrder, start: usize) -> Result<Field> {
        let (mut bits, mut total) = (Vec::new(), 0);
        while bits.is_empty() || self.eat(",") {
            let width = self.number()?.min(65) as u32;
            total += width;
            if width == 0 || total > 64 {
                return self.cursor.fault(start, "bit fields are at least 1 bit each and at most 64 together");
            }
            bits.push((width, if self.eat(":") { self.value(width)? } else { Value::Range(0, largest(width)) }));
        }
        if total % 8 != 0 {
            return self.cursor.fault(start, format!("these bit fields take {total} bits, which is not whole bytes"));
        }
        Ok(Field::Binary { bits, order })
    }

    fn value(&mut self, width: u32) -> Result<Value> {
        self.cursor.skip_space();
        let start = self.cursor.at;
        if self.cursor.peek().is_some_and(char::is_alphabetic) {
            return self.computed(width).map(Value::Computed);
        }
        let low = self.number()?;
        let high = if self.eat("..") { self.number()? } else { low };
        if low > high {
            self.cursor.fault(start, "this range runs backwards")
        } else if high > largest(width) {
            self.cursor.fault(start, format!("{high} does not fit in {width} bits"))
        } else {
            Ok(Value::Range(low, high))
        }
    }

    fn computed(&mut self, width: u32) -> Result<Computed> {
        let start = self.cursor.at;
        let name = self.cursor.take_while(is_word);
        let Some(&(_, function, needed)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
            let known = FUNCTIONS.map(|(name, ..)| name).join(", ");
            return self.cursor.fault(start, format!("unknown function `{name}`: there are {known}"));
        };
        if width < needed {
            return self.cursor.fault(start, format!("`{name}` needs a field of {needed} bits"));
        }
        self.expect("(")?;
        let mut parts = vec![self.part()?];
        while !self.eat(")") {
            self.eat(",");
            parts.push(self.part()?);
        }
        let times = if self.eat("*") { self.number()? } else { 1 };
        let per = if self.eat("/") { self.number()? } else { 1 };
        let sign = if self.eat("+") { 1 } else { -i64::from(self.eat("-")) };
        let offset = if sign == 0 { 0 } else { self.number()? };
        if times == 0 || per == 0 || times.max(per).max(offset) > u32::MAX.into() {
            return self.cursor.fault(start, "a factor or divisor is from 1, and an offset from 0, to 4294967295");
        }
        Ok(Computed { function, parts, times, per, plus: sign * offset as i64 })
    }

    fn part(&mut self) -> Result<Part> {
        self.cursor.skip_space();
        let start = self.cursor.at;
        if let Some(chars) = self.cursor.quoted(true) {
            let bytes = chars.into_iter().flat_map(|c| match char::from_u32(c) {
                Some(c) => c.to_string().into_bytes(),
                None => vec![(c & !NUMERIC) as u8],
            });
            return Ok(Part::Bytes(bytes.collect()));
        }
        if self.cursor.peek() != Some('@') {
            return self.rule().map(Part::Rule);
        }
        if self.depth > 0 {
            return self.cursor.fault(start, "fields nest only one deep");
        }
        self.depth += 1;
        let field = self.field()?;
        self.depth -= 1;
        let is_fixed = |value: &Value| !matches!(value, Value::Range(low, high) if low < high);
        match field {
            Some(Field::Binary { bits, order }) if bits.iter().all(|(_, value)| is_fixed(value)) => {
                Ok(Part::Field(Field::Binary { bits, order }))
            }
            _ => self.cursor.fault(start, "a field inside a function is binary, and constant or computed"),
        }
    }

    fn rule(&mut self) -> Result<RuleId> {
        let angled = self.eat("<");
        let start = self.cursor.at;
        let name = self.cursor.take_while(|c| if angled { !matches!(c, '>' | '\n') } else { is_word(c) || c == '-' });
        let span = self.cursor.span(start);
        if name.is_empty() || (angled && !self.cursor.eat(">")) {
            return self.cursor.fault(start, "expected a rule's name, such as `<body>`");
        }
        Ok(self.builder.as_mut().map_or(RuleId(0), |builder| builder.mention(&tidy_name(name), span)))
    }
}

fn largest(width: u32) -> u64 {
    u64::MAX >> (64 - width)
}
