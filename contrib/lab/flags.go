package lab

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
)

// CountFlag is flag.Int for a number of things to do. It refuses less than one, with which a run would pass having shown nothing.
func CountFlag(name string, value int, usage string) *int {
	flag.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(text string) (err error) {
		value, err = strconv.Atoi(text)
		if err != nil || value < 1 {
			return errors.New("it must be a whole number, 1 or more")
		}
		return nil
	})
	return &value
}
