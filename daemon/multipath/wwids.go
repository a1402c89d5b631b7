package multipath

import (
	"os"
)

// endWWIDsLine ends a last line that a power cut has torn in multipathd's list of WWIDs.
// multipathd (0.9.4) appends to the file without syncing it, and would join the next WWID to
// that line, never find it again, and remove its map at the next reconfigure.
func (m *Maps) endWWIDsLine() {
	file, err := os.OpenFile(m.wwids, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return // multipathd makes it
	}
	defer file.Close()
	var last [1]byte
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		if _, err := file.ReadAt(last[:], info.Size()-1); err == nil && last[0] != '\n' {
			_, _ = file.WriteString("\n") // or else a second reconfigure mends the harm
		}
	}
}
