// Package wire holds the net/rpc messages between the lab and the agent in a guest.
package wire

import (
	"fmt"
	"strings"
	"time"
)

// ArrayNamespace is the network namespace in which the array listens.
const ArrayNamespace = "/run/netns/array"

// ID names a process, writer or relay inside one agent.
type ID int

// None is the argument or reply of a call that needs none.
type None bool

// Command is a program to start.
type Command struct {
	Args  []string
	Stdin []byte
	UID   uint32 // also the group
}

// Output is what a process has printed so far.
type Output struct {
	Stdout, Stderr string
	Exited         bool
	Code           int // 128 plus the signal, if one ended it
	Took           time.Duration
}

// Signal is a signal for a process and its children.
type Signal struct {
	ID     ID
	Number int
}

// Verb is what an Edit does.
type Verb string

// The verbs of an Edit.
const (
	Mkdir    Verb = "mkdir"
	Write    Verb = "write"
	Symlink  Verb = "symlink"
	Remove   Verb = "remove"
	Truncate Verb = "truncate"
)

// Edit is one change to a file.
type Edit struct {
	Verb Verb
	Path string
	Data []byte // the content, or what a link points to
	Mode uint32
	Size int64
}

// Edits are made in order, up to the first that fails.
type Edits struct {
	List    []Edit
	InArray bool // a LIO portal listens in the namespace of whoever made its directory
}

// File is one match of a glob.
type File struct {
	Path string
	Data string // of a regular file that could be read
	Real string // where a link leads in the end; empty if nowhere
}

// WriterStats is what a verifying writer has seen so far.
type WriterStats struct {
	Stamp        string // tells this writer's blocks from any other's
	Writes       int    // written and read back intact
	Errors       int
	FirstError   string
	LongestStall time.Duration // includes an I/O that is still waiting
}

// A writer goes round this many blocks of this size.
const (
	WriterBlocks = 256
	BlockSize    = 4096
)

// StampSize is the length of a writer's stamp.
const StampSize = 16

// Block returns what a writer puts down in its write number n, counted from 0: the stamp and the number, over and over.
func Block(stamp string, n int) string {
	unit := fmt.Sprintf("%s%015d\n", stamp, n)
	return strings.Repeat(unit, BlockSize/len(unit))
}

// Relay is a TCP relay in the array that passes nothing until it is opened.
type Relay struct {
	Listen, Forward string
}
