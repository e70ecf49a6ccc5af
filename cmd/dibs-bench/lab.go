package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

const labSize = 3

func boxName(i int) string { return fmt.Sprint("box", i) }

// newLab returns three voters on loopback, and how long the last took to join, which is the join that seats two voters. Stop them also after an error.
func (b bench) newLab(ctx context.Context) (boxes []tool, join time.Duration, err error) {
	addresses, err := freeAddresses(labSize)
	for i := 0; i < labSize && err == nil; i++ {
		var box tool
		box, err = b.newBox()
		box.env = append(box.env, "DIBS_BOX="+boxName(i))
		boxes = append(boxes, box)
	}
	if err == nil {
		_, err = ask[protocol.Lab](ctx, boxes[0], "lab", "init", "--listen", addresses[0])
	}
	var lab protocol.Lab
	for i := 1; i < labSize && err == nil; i++ {
		var invitation protocol.Invitation
		if invitation, err = ask[protocol.Invitation](ctx, boxes[0], "lab", "invite"); err == nil {
			began := time.Now()
			lab, err = ask[protocol.Lab](ctx, boxes[i], "lab", "join", invitation.Token, "--listen", addresses[i])
			join = time.Since(began)
		}
	}
	if err == nil && !whole(lab) {
		err = errors.New("the last join returned before there were three voters")
	}
	return boxes, join, err
}

func whole(lab protocol.Lab) bool { return lab.Survives != nil && *lab.Survives == 1 }

// rotating moves on by one box each round, so that every tool is at its leader equally often.
func rotating(name string, boxes []tool, places func(here, next, last int) (holder, waiter tool)) tool {
	round := 0
	return tool{name: name, places: func() (holder, waiter tool) {
		round++
		return places(round%len(boxes), (round+1)%len(boxes), (round+2)%len(boxes))
	}}
}

func (b bench) measureLab(ctx context.Context) error {
	boxes, _, err := b.newLab(ctx)
	defer stopAll(boxes)
	if err != nil {
		return err
	}
	on := func(box, cards int) tool {
		t := boxes[box]
		t.prefix = []string{b.dibs, "run", "--box", boxName(cards), "--"}
		return t
	}
	tables := map[string][]tool{}
	const same, from, between = "hand-off on one of three boxes", "hand-off to a waiter on another box", "hand-off of a third box's card"
	tables[same] = []tool{rotating("dibs", boxes, func(here, _, _ int) (tool, tool) { return on(here, here), on(here, here) })}
	tables[from] = []tool{rotating("dibs", boxes, func(here, next, _ int) (tool, tool) { return on(here, here), on(next, here) })}
	tables[between] = []tool{rotating("dibs", boxes, func(here, next, last int) (tool, tool) { return on(here, last), on(next, last) })}
	if b.has("etcdctl lock") {
		members, err := b.etcd(b.dir, labSize)
		defer stopAll(members)
		for i := 0; i < len(members) && err == nil; i++ {
			err = members[i].server.boot(ctx)
		}
		if err != nil {
			return err
		}
		apart := func(here, next, _ int) (tool, tool) { return members[here], members[next] }
		tables[same] = append(tables[same], rotating("etcdctl lock", members, func(here, _, _ int) (tool, tool) { return members[here], members[here] }))
		tables[from] = append(tables[from], rotating("etcdctl lock", members, apart))
		tables[between] = append(tables[between], rotating("etcdctl lock", members, apart))
	}
	handOffs, m := newTable("A LAB, ms", tables[same]), b.handOff()
	for _, name := range []string{same, from, between} {
		results, err := m.compare(ctx, tables[name])
		if err != nil {
			return err
		}
		handOffs.add(m, name, results, 50)
	}
	if err := handOffs.print(b.out); err != nil {
		return err
	}

	few := b.few()
	err = b.report(ctx, "A LAB, ms", boxes[:1], []measurement{
		{name: "leader killed to next run", rounds: few, sample: func(ctx context.Context, _ tool) (time.Duration, error) { return failover(ctx, boxes, os.Kill) }},
		{name: "leader frozen to next run", rounds: few, sample: func(ctx context.Context, _ tool) (time.Duration, error) { return failover(ctx, boxes, freeze) }},
		{name: "join of a third box", rounds: few, sample: func(ctx context.Context, _ tool) (time.Duration, error) {
			boxes, join, err := b.newLab(ctx)
			stopAll(boxes)
			return join, err
		}},
	}...)
	if err == nil {
		err = boxes[0].server.boot(ctx)
	}
	if err != nil {
		return err
	}
	idle, err := b.watchIdle(ctx, boxes[:1])
	return errors.Join(err, append(newTable("A VOTER", boxes[:1]), idle...).print(b.out))
}

// failover times a run on another box, from the moment that the leader gets a signal. It then starts that box again.
func failover(ctx context.Context, boxes []tool, signal os.Signal) (time.Duration, error) {
	leader := -1
	err := await(ctx, "the lab is whole", func() bool {
		lab, _ := ask[protocol.Lab](ctx, boxes[0], "lab", "members")
		leader = slices.IndexFunc(lab.Members, func(m protocol.Member) bool { return m.Leader })
		return whole(lab) && leader >= 0
	})
	if err != nil {
		return 0, err
	}
	coordinator := boxes[leader].server
	if err := coordinator.boot(ctx); err != nil {
		return 0, err
	}
	if err := coordinator.process.Signal(signal); err != nil {
		return 0, err
	}
	took, err := runTrue(ctx, boxes[(leader+1)%len(boxes)])
	coordinator.kill()
	_, restarted := runTrue(ctx, boxes[leader])
	return took, errors.Join(err, restarted)
}
