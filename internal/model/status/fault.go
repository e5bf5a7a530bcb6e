package status

import "errors"

// Fault is an error that an operator can act on.
type Fault struct {
	// Cause and Remedy hold no row data, so any viewer may see them.
	Cause, Remedy string
	// Detail may quote keys and PostgreSQL's own words.
	Detail string
	Err    error
	// Missing names the extensions and collations that the remedy creates.
	Missing []string
}

const remedyMark = ". Remedy: "

func (f *Fault) Error() string {
	text := f.Cause
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	return text + remedyMark + f.Remedy
}

func (f *Fault) Unwrap() error { return f.Err }

// AsFault returns the Fault in err, or nil.
func AsFault(err error) *Fault {
	fault, _ := errors.AsType[*Fault](err)
	return fault
}
