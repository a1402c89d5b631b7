package journal

import (
	"fmt"
	"slices"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
)

func TestAStalledJournalHoldsUpNoCallerAndLosesErrorsLast(t *testing.T) {
	var got []string
	stalled, resume := make(chan struct{}), make(chan struct{})
	send, flush := queued(func(message string, _ journal.Priority, _ map[string]string) error {
		if len(got) == 0 {
			close(stalled)
			<-resume
		}
		got = append(got, message)
		return nil
	}, 4)
	log := func(message string, priority journal.Priority) {
		if err := send(message, priority, nil); err != nil {
			t.Fatal(err)
		}
	}

	log("first", journal.PriInfo)
	<-stalled
	for i := range 5 {
		log(fmt.Sprint("warning ", i), journal.PriWarning)
	}
	log("error 0", journal.PriErr)
	log("error 1", journal.PriErr)
	close(resume)
	flush()

	want := []string{"first", "warning 0", "warning 1", "warning 2", "error 0", "3 messages are missing, since journald did not take them in time"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
