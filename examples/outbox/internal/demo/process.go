// Package demo starts, kills and counts. Nothing in it belongs in a real program.
package demo

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
)

const roleVariable = "OUTBOX_ROLE"

// A process tells the stage of these, a line each.
const (
	deliveryLine = "delivery"
	killedLine   = "killed "
)

// Play runs part and exits, if this process was started for that role.
func Play(role string, part func(args []string) error) {
	if os.Getenv(roleVariable) != role {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the stage's process
		os.Exit(1)
	}()
	log.Fatal(part(os.Args[1:]))
}

// Die kills this process with SIGKILL, so that nothing is cleaned up.
func Die(moment string) {
	fmt.Println(killedLine + moment)
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Kill()
	}
	if err != nil {
		log.Fatal(err)
	}
	select {}
}

// KeepRunning starts this program in a role, and again whenever it is killed.
func (s *Stage) KeepRunning(role string, args ...string) {
	s.processes.Go(func() {
		for life := 0; s.ctx.Err() == nil; life++ {
			if err := s.runOnce(role, append(args, fmt.Sprint(life))); err != nil {
				s.stop(fmt.Errorf("the %s: %w", role, err))
			}
		}
	})
}

// runOnce returns nil if the process called Die.
func (s *Stage) runOnce(role string, args []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	process := exec.CommandContext(s.ctx, program, args...)
	process.Env, process.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	if role == pointsRole {
		process.ExtraFiles = []*os.File{s.socket}
	}
	if _, err := process.StdinPipe(); err != nil {
		return err
	}
	stdout, err := process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	killed := false
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == deliveryLine {
			s.deliveries.Add(1)
		} else if killed = strings.HasPrefix(lines.Text(), killedLine); killed {
			s.log.Printf("the %s was %s", role, lines.Text())
		}
	}
	if err := process.Wait(); !killed {
		return err
	}
	return nil
}
