package metrics

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

func sample() *Metrics {
	m := New("1.2.3")
	portal := volume.Portal{Host: "192.0.2.1", Port: 3260}
	m.Follow(func() []volume.Status {
		return []volume.Status{{Name: `d"b`, Target: "iqn.db", State: volume.Attached, Health: volume.Degraded, PathsUp: 1, PathsWanted: 2, Paths: []volume.PathStatus{
			{Portal: portal, State: volume.PathDraining}, {Portal: portal, State: volume.PathStandby}, {Portal: portal, Interface: "eth1", State: volume.PathDown},
			{Portal: portal, Interface: "eth1", State: volume.PathStandby}, // an extra session
			{Portal: portal, Interface: "eth2", State: volume.PathDrained}, {Portal: portal, Interface: "eth3", State: volume.PathUp, SlowRoundTrip: time.Second},
		}}}
	}, func(s volume.Status) (volume.IO, bool) {
		counters := volume.IOCounters{Writes: 2, WriteTime: 3 * time.Second}
		return volume.IO{Total: counters, Paths: []volume.PathIO{{Path: s.Paths[2], Counters: counters}, {Path: s.Paths[3], Counters: counters}}}, true
	})
	m.Repaired(volume.DiskPart)
	m.Fencing(volume.Evicted)
	m.LoginFailed(volume.Errorf(volume.Unreachable, "%w", host.ErrRefused))
	m.LoginFailed(volume.Errorf(volume.AuthenticationFailed, "no"))
	m.LoginFailed(errors.New("odd"))
	m.Called("Attach", time.Second, nil)
	m.Called("Attach", 2*time.Second, volume.Errorf(volume.Busy, "no"))
	m.Configured(true)
	return m
}

func scrape(address string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// serve returns the address on which m listens.
func serve(t *testing.T, m *Metrics) string {
	t.Helper()
	if err := m.Listen(t.Context(), "127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Listen(t.Context(), "") })
	return m.server.listener.Addr().String()
}

func TestScrape(t *testing.T) {
	m := sample()
	text, err := scrape(serve(t, m))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(`lund_volume_health{health="degraded",volume="d\"b"} 1
lund_volume_health{health="healthy",volume="d\"b"} 0
lund_volume_state{state="attached",volume="d\"b"} 1
lund_volume_paths_up{volume="d\"b"} 1
lund_volume_paths_wanted{volume="d\"b"} 2
lund_path_up{interface="",lun="0",portal="192.0.2.1:3260",target="",volume="d\"b"} 1
lund_path_up{interface="eth1",lun="0",portal="192.0.2.1:3260",target="",volume="d\"b"} 0
lund_repairs_total{layer="disk"} 1
lund_repairs_total{layer="map"} 0
lund_fencing_events_total{event="evicted"} 1
lund_login_failures_total{cause="refused"} 1
lund_login_failures_total{cause="unreachable"} 0
lund_login_failures_total{cause="authentication"} 1
lund_login_failures_total{cause="other"} 1
lund_operation_duration_seconds_sum{operation="Attach",result="ok"} 1
lund_operation_duration_seconds_sum{operation="Attach",result="Busy"} 2
lund_config_ok 1
lund_build_info{version="1.2.3"} 1
`) {
		if !strings.Contains(text, line) {
			t.Errorf("it lacks %s", line)
		}
	}
	if problems, err := testutil.GatherAndLint(m.registry); len(problems) > 0 || err != nil {
		t.Error(problems, err)
	}
}

func TestListeningFollowsTheAddress(t *testing.T) {
	m, rival := sample(), sample()
	address := serve(t, m)
	if err := rival.Listen(t.Context(), address); !strings.Contains(fmt.Sprint(err), "metrics_address") {
		t.Errorf("a port that is taken gives %v", err)
	}
	if err := m.Listen(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	if _, err := scrape(address); err == nil {
		t.Error("it still answers")
	}
	if err := errors.Join(rival.Listen(t.Context(), address), rival.Listen(t.Context(), address)); err != nil {
		t.Fatalf("a reload must try again: %v", err)
	}
	if _, err := scrape(address); errors.Join(err, rival.Listen(t.Context(), "")) != nil {
		t.Error(err)
	}
}

func TestTheManualAndTheAlertsNameRealMetrics(t *testing.T) {
	text, err := scrape(serve(t, sample()))
	manual, manualErr := os.ReadFile("../../docs/operations.md")
	alerts, alertsErr := os.ReadFile("../../contrib/monitoring/alerts.yml")
	if err := errors.Join(err, manualErr, alertsErr); err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`# TYPE (lund_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(manual), "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	for _, match := range regexp.MustCompile(`\b(lund_[a-z_]+)(?:\{\w+=~?"([^"]+)")?`).FindAllStringSubmatch(string(manual)+string(alerts), -1) {
		for value := range strings.SplitSeq(match[2], "|") {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + match[1] + `\b.*` + value).MatchString(text) {
				t.Errorf("there is no %s with %q", match[1], value)
			}
		}
	}
}
