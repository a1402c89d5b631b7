// Labctl puts the lab in a person's hands: `labctl demo` shows lund at work, and `labctl shell` opens a shell in a guest.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/lund-storage/lund/contrib/lab"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func(*lab.Scene) error{"demo": demo, "shell": shell}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: labctl demo|shell")
	}
	l := lab.New(lab.Options{})
	t := terminal{l}
	if err := commands[os.Args[1]](l.Begin(t)); err != nil {
		t.Fatalf("%v", err)
	}
	l.Close()
}

// terminal stands in for a test. It cleans nothing up, because the guest ends with the only scene.
type terminal struct{ lab *lab.Lab }

func (terminal) Helper()                         {}
func (terminal) Cleanup(func())                  {}
func (terminal) Failed() bool                    { return false }
func (terminal) Logf(format string, args ...any) { log.Printf(format, args...) }

func (t terminal) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	t.lab.Close()
	os.Exit(1)
}
