package plan

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

// Limits on a file.
const (
	MaxFileBytes = 32 << 20
	maxLineBytes = 64 << 10
	maxRows      = 1_000_000
	maxColumns   = 2_000
	// maxTitleRows is how far down the header may be.
	maxTitleRows = 50
)

// LineError is a fault in a file, with its place.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// row is one record, its cells trimmed.
type row struct {
	line  int
	cells []string
}

func (r row) errorf(format string, args ...any) error {
	return &LineError{r.line, fmt.Errorf(format, args...)}
}

// cell returns "" for a column that the row or the whole sheet lacks.
func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

// sheet is a file's header and the rows below it, without the empty ones.
type sheet struct {
	separator rune
	header    row
	rows      []row
	filled    []bool // for each column, whether any row has something in it
}

// readText returns the input with composed accents and \n for every line end.
func readText(in io.Reader, charset encoding.Encoding) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(in, MaxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxFileBytes {
		return "", fmt.Errorf("the file is larger than the limit of %d MiB; remove the columns that the plan does not need", MaxFileBytes>>20)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(charset.NewDecoder()), raw)
	if err != nil {
		return "", fmt.Errorf("decoding the file: %w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(norm.NFC.String(string(decoded)))
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the file is empty")
	}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, "\x00") {
			return "", &LineError{number, errors.New("a NUL byte, so this is not a text file; save the sheet as CSV UTF-8")}
		}
		if len(line) > maxLineBytes {
			return "", &LineError{number, fmt.Errorf("longer than the limit of %d KiB", maxLineBytes>>10)}
		}
	}
	return text, nil
}

// findHeader returns the separator and the early row for which score is highest,
// or a row without cells if none scores above zero.
func findHeader(text string, score func(row) int) (separator rune, header row) {
	highest := 0
	for _, candidate := range ",;\t|" {
		seen := 0
		for r, err := range records(text, candidate) {
			if s := score(r); err == nil && s > highest {
				highest = s
				separator = candidate
				header = r
			}
			seen++
			if seen > maxTitleRows {
				break
			}
		}
	}
	return separator, header
}

// readSheet reads the rows below the header.
func readSheet(text string, separator rune, header row) (*sheet, error) {
	width := len(header.cells)
	if width > maxColumns {
		return nil, header.errorf("more than the limit of %d columns", maxColumns)
	}
	s := &sheet{separator: separator, header: header, filled: make([]bool, width)}
	for r, err := range records(text, separator) {
		switch {
		case r.line <= header.line:
			continue
		case err != nil:
			return nil, r.errorf("a quoted cell does not end at a separator; close its quote, and double any quote inside it")
		case slices.EqualFunc(r.cells, header.cells, strings.EqualFold):
			continue // printed pages and joined exports repeat the header
		// An unquoted r,w or 1,200 pushes the later cells along, even when the last
		// is empty, so between commas no surplus can pass for padding.
		case len(r.cells) > width && (separator == ',' || !blank(r.cells[width:])):
			return nil, r.errorf("%d cells where the header has %d; put quotes around a cell that contains %q", len(r.cells), width, separator)
		case len(s.rows) == maxRows:
			return nil, r.errorf("more than the limit of %d rows", maxRows)
		default:
			s.rows = append(s.rows, r)
			for position, cell := range r.cells[:min(width, len(r.cells))] {
				s.filled[position] = s.filled[position] || cell != ""
			}
		}
	}
	if len(s.rows) == 0 {
		return nil, header.errorf("the header has no rows below it")
	}
	return s, nil
}

// records yields the rows that are not empty. One that cannot be parsed comes
// with an error and no cells.
func records(text string, separator rune) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		reader := newCSV(text, separator)
		for {
			start := reader.InputOffset()
			cells, err := reader.Read()
			var r row
			if parse, failed := errors.AsType[*csv.ParseError](err); failed {
				r.line = parse.StartLine
				cells = nil
				// People type public."Order" without doubling its quotes. Leniency is for
				// that one line: over the file, an unclosed quote would swallow later rows.
				if errors.Is(err, csv.ErrBareQuote) {
					lenient := newCSV(text[start:reader.InputOffset()], separator)
					lenient.LazyQuotes = true
					cells, err = lenient.Read()
				}
			} else if err != nil {
				return
			} else {
				r.line, _ = reader.FieldPos(0)
			}
			for i, cell := range cells {
				cells[i] = trim(cell)
			}
			r.cells = cells
			if (err != nil || !blank(cells)) && !yield(r, err) {
				return
			}
		}
	}
}

func newCSV(text string, separator rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = separator != '\t' // it would eat the tabs of empty cells
	return reader
}

// trim drops the spaces around a cell, the invisible ones too.
func trim(cell string) string {
	return strings.TrimSpace(strings.Trim(strings.TrimSpace(cell), "\u200b\ufeff"))
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return cell != "" })
}
