package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

func TestAWriteThatIsUndoneLaterIsFoundBeforeItsBlockIsReused(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	w := &writer{file: file, block: make([]byte, wire.BlockSize), written: map[int64][]byte{}}
	for n := range 2 * wire.WriterBlocks {
		w.step(n)
	}
	if w.stats.Errors != 0 {
		t.Fatal(w.stats.FirstError)
	}

	if _, err := file.WriteAt([]byte(wire.Block("", 1)), wire.BlockSize); err != nil { // as if a failed path had delivered it late
		t.Fatal(err)
	}
	w.step(2 * wire.WriterBlocks)

	if w.stats.Errors != 1 || w.stats.Writes != 2*wire.WriterBlocks+1 {
		t.Errorf("got %+v", w.stats)
	}
}
