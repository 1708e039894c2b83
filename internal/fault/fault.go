// Package fault marks the errors that no retry can mend, because their cause is
// in what the user gave us. A command exits with code 2 on one, and a run stops.
package fault

import (
	"errors"
	"fmt"
)

type input struct{ error }

func (e input) Unwrap() error { return e.error }

// Inputf is fmt.Errorf for a fault in the user's input.
func Inputf(format string, args ...any) error { return input{fmt.Errorf(format, args...)} }

// IsInput reports whether an error's chain holds one from Inputf.
func IsInput(err error) bool { return errors.As(err, new(input)) }
