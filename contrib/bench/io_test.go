package bench

import (
	"encoding/json"
	"testing"

	"github.com/lund-storage/lund/contrib/bench/job"
)

// ioTurns a round, and short ones, since the machine's speed drifts by more than the goal allows.
const ioTurns = 4

func BenchmarkIO(b *testing.B) {
	t := begin(b)
	attach := func(who job.Contender) string {
		return t.do(job.Job{Who: who, Volumes: t.newVolumes(string(who), 1, twoPortals), Paths: 2}).Devices[0]
	}
	plain, own, gated := attach(job.Bare), attach(job.Lund), attach(job.Exclusive)

	for _, load := range []struct{ name, pattern, size string }{{"4 KiB random", "randrw", "4k"}, {"1 MiB sequential", "rw", "1m"}} {
		rates := map[string]samples{}
		devices := []string{plain, own, gated}
		for turn := range *rounds * ioTurns {
			for i := range devices {
				device := devices[(turn+i)%len(devices)]
				rates[device] = append(rates[device], t.fio(device, load.pattern, load.size))
			}
		}
		against := []rival{{"a plain map", rates[plain]}}
		report.add(b,
			row{work: "fio, " + load.name, unit: "MB/s", lund: rates[own], rivals: against, goal: 0.95, atLeast: true},
			row{work: "the same, `exclusive`", unit: "MB/s", lund: rates[gated], rivals: against, goal: 0.95, atLeast: true},
		)
	}
}

// fio returns MB/s, of reads and writes together.
func (t track) fio(device, pattern, size string) float64 {
	t.b.Helper()
	// Its close of a written device has udev probe it, which must not count against the next.
	t.Must("udevadm", "settle")
	out := t.Must("fio", "--name=bench", "--filename="+device, "--rw="+pattern, "--bs="+size, "--direct=1",
		"--ioengine=libaio", "--iodepth=8", "--time_based", "--runtime=1", "--output-format=json")
	type direction struct {
		Rate float64 `json:"bw_bytes"`
	}
	var result struct {
		Jobs []struct{ Read, Write direction }
	}
	if err := json.Unmarshal([]byte(out), &result); err != nil || len(result.Jobs) != 1 {
		t.b.Fatalf("cannot read fio's output (%v):\n%s", err, out)
	}
	return (result.Jobs[0].Read.Rate + result.Jobs[0].Write.Rate) / 1e6
}
