//! Finds the end of a response as RFC 9112 section 6.3 frames it, in memory that does not grow with its body.

use std::mem::MaybeUninit;

use httparse::Status;

/// The limits on a response's head, and on one line of its chunked body.
const LONGEST_HEAD: usize = 256 << 10;
const MOST_HEADERS: usize = 1024;

/// The response is not HTTP/1.x.
#[derive(Debug, PartialEq)]
pub(crate) struct Malformed;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    UntilClose,
    Done,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Method {
    Head,
    Connect,
    #[default]
    Other,
}

#[derive(Default)]
pub(crate) struct Response {
    state: State,
    method: Method,
    /// The start of a head or line that has not all come yet.
    partial: Vec<u8>,
    pub status: u16,
    /// Whether the connection can take another request.
    pub keep_alive: bool,
    /// Whether any of it has come.
    pub started: bool,
}

impl Response {
    /// Gets ready for the response to `request`.
    pub fn expect(&mut self, request: &[u8]) {
        self.method = match request.trim_ascii_start() {
            [b'H', b'E', b'A', b'D', b' ', ..] => Method::Head,
            line if line.starts_with(b"CONNECT ") => Method::Connect,
            _ => Method::Other,
        };
        (self.state, self.started) = (State::Head, false);
        self.partial.clear();
    }

    /// Whether closing the connection is how this response ends.
    pub fn ends_with_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// Takes the next bytes, and returns whether the response is whole.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<bool, Malformed> {
        self.started = true;
        if self.partial.is_empty() {
            let used = self.consume(bytes)?;
            self.partial.extend_from_slice(&bytes[used..]);
        } else {
            let mut joined = std::mem::take(&mut self.partial);
            joined.extend_from_slice(bytes);
            let used = self.consume(&joined)?;
            joined.drain(..used);
            self.partial = joined;
        }
        // Bytes after the end would be taken for the next response.
        self.keep_alive &= self.state != State::Done || self.partial.is_empty();
        if self.partial.len() > LONGEST_HEAD { Err(Malformed) } else { Ok(self.state == State::Done) }
    }

    fn consume(&mut self, bytes: &[u8]) -> Result<usize, Malformed> {
        let mut at = 0;
        while at < bytes.len() {
            let Some((used, next)) = self.step(&bytes[at..])? else { break };
            (at, self.state) = (at + used, next);
        }
        Ok(at)
    }

    fn step(&mut self, bytes: &[u8]) -> Result<Option<(usize, State)>, Malformed> {
        let skip = |left: u64, going_on: fn(u64) -> State, then| match left.checked_sub(bytes.len() as u64) {
            Some(left @ 1..) => (bytes.len(), going_on(left)),
            _ => (left as usize, then),
        };
        let line = || bytes.iter().position(|&byte| byte == b'\n').map(|end| (end + 1, bytes[..end].trim_ascii()));
        Ok(match self.state {
            State::Head => self.head(bytes)?,
            State::Body(left) => Some(skip(left, State::Body, State::Done)),
            State::Chunk(left) => Some(skip(left, State::Chunk, State::ChunkEnd)),
            State::ChunkSize => match httparse::parse_chunk_size(bytes).map_err(|_| Malformed)? {
                Status::Complete((used, 0)) => Some((used, State::Trailer)),
                Status::Complete((used, size)) => Some((used, State::Chunk(size))),
                Status::Partial => None,
            },
            State::ChunkEnd if line().is_some_and(|(_, text)| !text.is_empty()) => return Err(Malformed),
            State::ChunkEnd => line().map(|(used, _)| (used, State::ChunkSize)),
            State::Trailer => {
                line().map(|(used, text)| (used, if text.is_empty() { State::Done } else { State::Trailer }))
            }
            State::UntilClose => Some((bytes.len(), State::UntilClose)),
            State::Done => None,
        })
    }

    fn head(&mut self, bytes: &[u8]) -> Result<Option<(usize, State)>, Malformed> {
        let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let mut config = httparse::ParserConfig::default();
        config.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
        let parsed = config.parse_response_with_uninit_headers(&mut head, bytes, &mut headers);
        let Status::Complete(used) = parsed.map_err(|_| Malformed)? else { return Ok(None) };
        self.status = head.code.ok_or(Malformed)?;
        let (mut length, mut chunked, mut close, mut keep) = (None, None, false, head.version == Some(1));
        for header in head.headers.iter() {
            let mut values = header.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            if header.name.eq_ignore_ascii_case("content-length") {
                for value in values {
                    let value =
                        str::from_utf8(value).ok().and_then(|text| text.parse::<u64>().ok()).ok_or(Malformed)?;
                    if *length.get_or_insert(value) != value {
                        return Err(Malformed);
                    }
                }
            } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
                chunked = values.next_back().map(|last| last.eq_ignore_ascii_case(b"chunked"));
            } else if header.name.eq_ignore_ascii_case("connection") {
                for value in values {
                    close |= value.eq_ignore_ascii_case(b"close");
                    keep |= value.eq_ignore_ascii_case(b"keep-alive");
                }
            }
        }
        let leaves_http = self.status == 101 || (self.method == Method::Connect && (200..300).contains(&self.status));
        let next = match (self.status, chunked, length) {
            _ if leaves_http => State::Done,
            (100..200, ..) => State::Head,
            _ if self.method == Method::Head => State::Done,
            (204 | 304, ..) | (_, None, Some(0)) => State::Done,
            (_, Some(true), _) => State::ChunkSize,
            (_, None, Some(length)) => State::Body(length),
            _ => State::UntilClose,
        };
        self.keep_alive = keep && !close && !leaves_http && next != State::UntilClose;
        Ok(Some((used, next)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_ends_at_its_last_byte_however_it_is_split() {
        let cases = [
            ("GET /", "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc", 200, true),
            ("GET /", "HTTP/1.0 404 \r\ncontent-length: 0\r\n\r\n", 404, false),
            ("GET /", "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 1, 1\r\n\r\nx", 200, true),
            ("GET /", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\nConnection: x, close\r\n\r\n", 304, false),
            ("HEAD /", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", 200, true),
            ("PUT /", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 None\r\n\r\n", 204, true),
            ("GET /", "HTTP/1.1 101 Upgraded\r\n\r\n", 101, false),
            (
                "GET /",
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n5;a=b\r\n0\r\n\r\n\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n",
                200,
                true,
            ),
        ];
        for (request, text, status, keep_alive) in cases {
            for size in 1..=text.len() {
                let mut response = Response::default();
                response.expect(request.as_bytes());
                let whole: Vec<bool> = text.as_bytes().chunks(size).map(|part| response.feed(part).unwrap()).collect();
                assert_eq!(whole.iter().position(|&whole| whole), Some(whole.len() - 1), "{text:?} by {size}");
                assert_eq!((response.status, response.keep_alive), (status, keep_alive), "{text:?}");
            }
        }
    }

    #[test]
    fn broken_framing_is_malformed() {
        let endless = format!("HTTP/1.1 200 OK\r\nX: {}", "a".repeat(LONGEST_HEAD));
        for text in [
            "<html>",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n",
            &endless,
        ] {
            assert_eq!(Response::default().feed(text.as_bytes()), Err(Malformed));
        }
    }
}
