package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"sync"

	"github.com/lund-storage/lund/contrib/bench/job"
)

//go:embed osbrick.py
var osBrickScript string

// osBrick is a Python process that takes one request at a time, as os-brick's own lock would have it.
type osBrick struct {
	mu       sync.Mutex
	requests *json.Encoder
	replies  *bufio.Scanner
}

func newOSBrick(ctx context.Context) (*osBrick, error) {
	cmd := exec.CommandContext(ctx, "python3", "-c", osBrickScript)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	o := &osBrick{requests: json.NewEncoder(in), replies: bufio.NewScanner(out)}
	_, err = o.reply()
	return o, err
}

func (o *osBrick) reply() (string, error) {
	if !o.replies.Scan() {
		return "", errors.New("the Python process has ended")
	}
	return o.replies.Text(), nil
}

func (o *osBrick) ask(v job.Volume, attach bool) (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	request := struct {
		job.Volume
		Attach bool
	}{v, attach}
	if err := o.requests.Encode(request); err != nil {
		return "", err
	}
	return o.reply()
}

func (o *osBrick) attach(_ context.Context, v job.Volume) (string, error) { return o.ask(v, true) }

func (o *osBrick) detach(_ context.Context, v job.Volume) error {
	_, err := o.ask(v, false)
	return err
}

func (*osBrick) settle(context.Context) error { return nil }
