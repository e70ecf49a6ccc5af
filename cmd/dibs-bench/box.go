package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"
)

// measureBox has what only dibs does: starting its own server, and watching a legacy lock.
func (b bench) measureBox(ctx context.Context) error {
	var boxes []tool
	defer func() { stopAll(boxes) }()
	for _, steps := range [][]string{nil, {"import"}, {"import", "cutover"}} {
		box, err := b.start(ctx, b.contenders[0])
		box.name = []string{"no lock", "observed", "owned"}[len(steps)]
		for i := 0; i < len(steps) && err == nil; i++ {
			err = box.program(ctx, "legacy", steps[i], filepath.Join(b.dir, box.name+".lock")).Run()
		}
		if boxes = append(boxes, box); err != nil {
			return err
		}
	}
	if err := b.report(ctx, "LEGACY LOCKS, ms", boxes, b.handOff(), b.uncontended()); err != nil {
		return err
	}
	boxes[0].name = "dibs"
	return b.report(ctx, "FIRST RUN, ms", boxes[:1], measurement{"on a new box", b.few(), b.coldStart}, measurement{"after dibs stop", b.few(), restart})
}

func (b bench) coldStart(ctx context.Context, _ tool) (time.Duration, error) {
	box, err := b.newBox()
	if err != nil {
		return 0, err
	}
	defer box.server.quit()
	return runTrue(ctx, box)
}

func restart(ctx context.Context, dibs tool) (time.Duration, error) {
	if output, err := dibs.program(ctx, "stop").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	return runTrue(ctx, dibs)
}
