//! Parsing of the requests that the server receives.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

/// A completely received request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The request method.
    pub method: String,
    /// The path and query.
    pub target: String,
    /// The headers, sorted by lowercase name.
    pub headers: Vec<(String, String)>,
    /// The body, without chunked framing.
    pub body: Vec<u8>,
}

impl Request {
    /// Returns all values of the header `name`, in order.
    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|header| header.0 == name)
            .map(|header| header.1.as_str())
            .collect()
    }

    /// Returns the first value of the header `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).first().copied()
    }

    /// Reads one request, sleeping for `read_delay` after each 256 KiB of its body.
    pub(crate) fn read(
        input: &mut impl BufRead,
        mut output: impl Write,
        read_delay: Duration,
    ) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            read_line(input, &mut head)?;
        }
        let mut header_buffer = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut header_buffer);
        parsed.parse(&head).map_err(io::Error::other)?;
        let to_owned_pair = |header: &httparse::Header| {
            (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into())
        };
        let mut headers: Vec<(String, String)> = parsed.headers.iter().map(to_owned_pair).collect();
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        let (method, target) =
            (parsed.method.unwrap_or("").into(), parsed.path.unwrap_or("").into());
        let mut request = Self { method, target, headers, body: Vec::new() };

        if request.header("expect").is_some() {
            output.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        if request.header("transfer-encoding").is_none() {
            let length = request
                .header("content-length")
                .map_or(Ok(0), str::parse)
                .map_err(io::Error::other)?;
            return request.read_body(input, length, read_delay).map(|()| request);
        }
        loop {
            let mut line = Vec::new();
            read_line(input, &mut line)?;
            let Ok(httparse::Status::Complete((_, length))) = httparse::parse_chunk_size(&line)
            else {
                return Err(io::Error::other("bad chunk size"));
            };
            request.read_body(input, length, read_delay)?;
            read_line(input, &mut line)?;
            if length == 0 {
                return Ok(request);
            }
        }
    }

    fn read_body(
        &mut self,
        input: &mut impl BufRead,
        mut length: u64,
        read_delay: Duration,
    ) -> io::Result<()> {
        const BLOCK_SIZE: usize = 256 * 1024;
        while length > 0 {
            let block_remaining = BLOCK_SIZE - self.body.len() % BLOCK_SIZE;
            match input.take(length.min(block_remaining as u64)).read_to_end(&mut self.body)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => length -= read as u64,
            }
            if self.body.len().is_multiple_of(BLOCK_SIZE) {
                std::thread::sleep(read_delay);
            }
        }
        Ok(())
    }
}

fn read_line(input: &mut impl BufRead, buffer: &mut Vec<u8>) -> io::Result<()> {
    match input.read_until(b'\n', buffer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}
