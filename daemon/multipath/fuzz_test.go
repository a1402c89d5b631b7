package multipath

import (
	"bytes"
	"strings"
	"testing"
	"time"
)

func FuzzReplies(f *testing.F) {
	var framed bytes.Buffer
	_ = send(&framed, "3600a,2,24 chk\n3600b,0,17 sec\n3600c,1,on") // a buffer takes everything
	f.Add(framed.Bytes())
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xffok"))
	f.Add([]byte("a,1,-3 chk\nb,0,99999999999 sec\n2 0 0 A 8:16 F"))
	maps := &Maps{sys: f.TempDir()}
	f.Fuzz(func(t *testing.T, wire []byte) {
		if reply, err := receive(bytes.NewReader(wire)); err == nil && (len(reply) > len(wire) || strings.Contains(reply, "\x00")) {
			t.Errorf("received %q", reply)
		}
		for wwid, q := range parseQueueing(string(wire), 5*time.Second) {
			if q.rideOut < 0 {
				t.Errorf("%q rides out %d", wwid, q.rideOut)
			}
		}
		if paths := maps.paths(string(wire)); len(paths) > 0 {
			t.Errorf("a machine with no disks has the paths %v", paths)
		}
	})
}
