package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
)

// samples are measurements of one thing, in one unit.
type samples []float64

func seconds(durations ...time.Duration) (s samples) {
	for _, d := range durations {
		s = append(s, d.Seconds())
	}
	return s
}

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) format(unit string) string {
	text := strings.TrimSpace(fmt.Sprintf("%.3g %s", s.median(), unit))
	if len(s) == 1 {
		return text
	}
	return fmt.Sprintf("%s (%.3g to %.3g, n=%d)", text, slices.Min(s), slices.Max(s), len(s))
}

// times are seconds, by contender.
type times map[job.Contender]samples

func (t times) add(who job.Contender, durations ...time.Duration) {
	t[who] = append(t[who], seconds(durations...)...)
}

// rival is what lund is held against.
type rival struct {
	name    string
	samples samples
}

// of lists contenders, the fastest first. One that never finished is left out.
func (t times) of(contenders ...job.Contender) (rivals []rival) {
	for _, who := range contenders {
		if len(t[who]) > 0 {
			rivals = append(rivals, rival{string(who), t[who]})
		}
	}
	slices.SortFunc(rivals, func(a, b rival) int { return cmp.Compare(a.samples.median(), b.samples.median()) })
	return rivals
}

// row is one figure. Its goal bounds the ratio to the first rival, or the figure itself if there is none.
type row struct {
	work, unit string
	lund       samples
	rivals     []rival
	goal       float64
	atLeast    bool // or else at most
	noGoal     bool
}

func (r row) cells() []string {
	value, ratio, goal := r.lund.median(), "", strings.TrimSpace(fmt.Sprintf("%g %s", r.goal, r.unit))
	var against []string
	for _, rival := range r.rivals {
		against = append(against, rival.name+" "+rival.samples.format(r.unit))
	}
	if len(r.rivals) > 0 {
		value /= r.rivals[0].samples.median()
		ratio, goal = fmt.Sprintf("%.2f", value), fmt.Sprint(r.goal)
	}
	switch {
	case r.noGoal:
		ratio, goal = "", ""
	case r.atLeast && value >= r.goal, !r.atLeast && value <= r.goal:
		goal += ", met"
	default:
		goal += ", **missed**"
	}
	return []string{r.work, r.lund.format(r.unit), strings.Join(against, "; "), ratio, goal}
}

type table []row

// add drops the rows of a benchmark that has failed, which would have too few samples or rivals.
func (t *table) add(b *testing.B, rows ...row) {
	for _, r := range rows {
		if !b.Failed() && len(r.lund) > 0 {
			*t = append(*t, r)
			fmt.Println(strings.Join(r.cells(), " | ")) // a run may be cut short
		}
	}
}

func (t table) print(w io.Writer) {
	if len(t) == 0 {
		return
	}
	fmt.Fprint(w, "\n| work | lund: median (range) | against | ratio | goal |\n|---|---|---|---|---|\n")
	for _, r := range t {
		fmt.Fprintf(w, "| %s |\n", strings.Join(r.cells(), " | "))
	}
}

func TestARowIsHeldAgainstTheFasterPeer(t *testing.T) {
	all := times{job.OSBrick: {4, 3, 9}, job.Gobrick: {5}}
	for _, c := range []struct {
		row  row
		want string
	}{
		{row{unit: "s", lund: samples{1, 2}, rivals: all.of(job.Gobrick, job.OSBrick), goal: 0.4}, "1.5 s (1 to 2, n=2)|os-brick 4 s (3 to 9, n=3); gobrick 5 s|0.38|0.4, met"},
		{row{unit: "s", lund: samples{3}, rivals: all.of(job.Gobrick), goal: 0.5}, "3 s|gobrick 5 s|0.60|0.5, **missed**"},
		{row{lund: samples{4}, rivals: all.of(job.Gobrick), goal: 0.95, atLeast: true}, "4|gobrick 5|0.80|0.95, **missed**"},
		{row{unit: "MB", lund: samples{41}, goal: 40}, "41 MB|||40 MB, **missed**"},
	} {
		if got := strings.Join(c.row.cells()[1:], "|"); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
