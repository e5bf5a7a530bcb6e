package tablesync

import (
	"bufio"
	"bytes"
	"io"

	"satchel/applier/sqlgen"
)

// packer turns rows in COPY's text format into rows of one field, which is an array of the fields' texts.
// It holds no more than a piece of a row at a time.
type packer struct {
	rows *bufio.Reader
	out  bytes.Buffer
	// inRow and inField say whether an array, and a quoted element of it, have been opened.
	inRow, inField bool
	// escaped is set after a backslash that begins an escape.
	escaped bool
}

func newPacker(rows io.Reader) *packer { return &packer{rows: bufio.NewReaderSize(rows, 64<<10)} }

func (p *packer) Read(buffer []byte) (int, error) {
	for p.out.Len() < len(buffer) {
		err := p.packNext()
		if err != nil && p.out.Len() == 0 {
			return 0, err
		}
		if err != nil {
			break
		}
	}
	return p.out.Read(buffer)
}

// packNext opens a field, or goes on with one.
func (p *packer) packNext() error {
	if !p.inField {
		return p.openField()
	}
	char, err := p.rows.ReadByte()
	if err != nil {
		return err
	}
	// An array escapes quotes and backslashes, and COPY then doubles each backslash.
	switch {
	case char == '\t' || char == '\n':
		p.out.WriteByte('"')
		p.closeField(char)
	case char == '"':
		p.out.WriteString(`\\"`)
	case char == '\\' && p.escaped:
		p.out.WriteString(`\\\`)
	default:
		p.out.WriteByte(char)
	}
	p.escaped = char == '\\' && !p.escaped
	return nil
}

func (p *packer) openField() error {
	start, err := p.rows.Peek(len(sqlgen.CopyNull) + 1)
	if len(start) == 0 {
		return err
	}
	if !p.inRow {
		p.inRow = true
		p.out.WriteByte('{')
	}
	if err != nil || !bytes.HasPrefix(start, []byte(sqlgen.CopyNull)) {
		p.inField = true
		return p.out.WriteByte('"')
	}
	p.out.WriteString("NULL")
	p.closeField(start[len(start)-1])
	_, err = p.rows.Discard(len(start))
	return err
}

func (p *packer) closeField(separator byte) {
	p.inField = false
	p.inRow = separator == '\t'
	if p.inRow {
		p.out.WriteByte(',')
	} else {
		p.out.WriteString("}\n")
	}
}
