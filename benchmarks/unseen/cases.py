"""Workloads of the held-out set. `benchmarks/search.py unseen` runs the referee on them."""

import torch
import torch.nn.functional as F
from cases import Case, blank, normal, uniform


def _ids(d, limit, *shape):
    return torch.randint(0, limit, shape, device=d, dtype=torch.int32)


def _swiglu(gate_up, **_):
    gate, up = gate_up.chunk(2, dim=1)
    return dict(out=F.silu(gate) * up)


def _column_argmax(pMatrix, **_):
    values, rows = pMatrix.max(dim=0)
    return dict(pMaxVal=values, pMaxRow=rows)


def _images(d, num, channels, height, width, ksize, pad, stride):
    patches = ((height + 2 * pad - ksize) // stride + 1) * ((width + 2 * pad - ksize) // stride + 1)
    return dict(
        data_im=normal(d, num, channels, height, width),
        data_col=blank(d, num, channels * ksize * ksize, patches),
        num=num,
        channels=channels,
        height=height,
        width=width,
        ksize=ksize,
        pad=pad,
        stride=stride,
    )


def _zscore(sig, win, eps, **_):
    windows = sig.unfold(1, win, 1)
    mean = windows.mean(2, keepdim=True)
    var = (windows - mean).square().mean(2)
    return dict(z=(sig[:, win - 1 :] - mean[..., 0]) / (var + eps).sqrt())


def _scatter_mean(messages, target, numNodes, numFeatures, **_):
    total = messages.new_zeros(numNodes, numFeatures).index_add_(0, target, messages)
    degree = target.new_zeros(numNodes).index_add_(0, target, torch.ones_like(target))
    return dict(nodes=total / degree.clamp(min=1)[:, None], degree=degree)


def _focal(logits, targets, alpha, gamma, **_):
    p = logits.sigmoid()
    p_t = p * targets + (1 - p) * (1 - targets)
    alpha_t = alpha * targets + (1 - alpha) * (1 - targets)
    bce = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return dict(loss=(alpha_t * (1 - p_t) ** gamma * bce).mean().reshape(1))


CASES = {
    "swiglu_half": Case(
        dict(num_tokens=4096, hidden=11008),
        dict(num_tokens=37, hidden=1003),
        lambda d, num_tokens, hidden: dict(
            out=blank(d, num_tokens, hidden, dtype=torch.float16),
            gate_up=normal(d, num_tokens, 2 * hidden, dtype=torch.float16),
            num_tokens=num_tokens,
            hidden=hidden,
        ),
        _swiglu,
        tolerance=1e-3,
    ),
    "batchnorm_train": Case(
        dict(N=64, C=128, H=56, W=56),
        dict(N=5, C=11, H=19, W=23),
        lambda d, N, C, H, W: dict(
            x=normal(d, N, C, H, W) * (0.5 + uniform(d, C, 1, 1)) + normal(d, C, 1, 1),
            scale=normal(d, C),
            shift=normal(d, C),
            y=blank(d, N, C, H, W),
            N=N,
            C=C,
            H=H,
            W=W,
            eps=1e-5,
        ),
        lambda x, scale, shift, eps, **_: dict(y=F.batch_norm(x, None, None, scale, shift, training=True, eps=eps)),
    ),
    "column_argmax": Case(
        dict(nRows=12000, nCols=5000),
        dict(nRows=301, nCols=173),
        lambda d, nRows, nCols: dict(
            pMatrix=normal(d, nRows, nCols),
            pMaxVal=blank(d, nCols),
            pMaxRow=blank(d, nCols, dtype=torch.int32),
            nRows=nRows,
            nCols=nCols,
        ),
        _column_argmax,
        tolerance=0,
    ),
    "row_cumsum": Case(
        dict(nseries=8192, len=4096),
        dict(nseries=37, len=1001),
        lambda d, nseries, len: dict(
            series=normal(d, nseries, len), totals=blank(d, nseries, len), nseries=nseries, len=len
        ),
        lambda series, **_: dict(totals=series.cumsum(1)),
    ),
    "pairwise_dist": Case(
        dict(n_query=4096, n_ref=8192, n_dims=64),
        dict(n_query=67, n_ref=131, n_dims=19),
        lambda d, n_query, n_ref, n_dims: dict(
            queries=normal(d, n_query, n_dims),
            refs=normal(d, n_ref, n_dims),
            dist=blank(d, n_query, n_ref),
            n_query=n_query,
            n_ref=n_ref,
            n_dims=n_dims,
        ),
        lambda queries, refs, **_: dict(dist=torch.cdist(queries, refs)),
        lambda n_query, n_ref, n_dims: 2 * n_query * n_ref * n_dims,
    ),
    "im2col": Case(
        dict(num=16, channels=128, height=56, width=56, ksize=3, pad=1, stride=1),
        dict(num=3, channels=5, height=23, width=37, ksize=5, pad=2, stride=2),
        _images,
        lambda data_im, ksize, pad, stride, **_: dict(data_col=F.unfold(data_im, ksize, padding=pad, stride=stride)),
        tolerance=0,
    ),
    "embedding_bag": Case(
        dict(vocab=400000, emb_dim=128, bags=32768, bag_size=26),
        dict(vocab=1009, emb_dim=45, bags=67, bag_size=7),
        lambda d, vocab, emb_dim, bags, bag_size: dict(
            table=normal(d, vocab, emb_dim),
            ids=_ids(d, vocab, bags, bag_size),
            weights=uniform(d, bags, bag_size),
            pooled=blank(d, bags, emb_dim),
            vocab=vocab,
            emb_dim=emb_dim,
            bags=bags,
            bag_size=bag_size,
        ),
        lambda table, ids, weights, **_: dict(
            pooled=F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)
        ),
        lambda vocab, emb_dim, bags, bag_size: 2 * bags * bag_size * emb_dim,
    ),
    "moving_zscore": Case(
        dict(nchan=128, nsamp=50000, win=20),
        dict(nchan=7, nsamp=1013, win=13),
        lambda d, nchan, nsamp, win: dict(
            sig=normal(d, nchan, nsamp) + 1,
            z=blank(d, nchan, nsamp - win + 1),
            nchan=nchan,
            nsamp=nsamp,
            win=win,
            eps=1e-6,
        ),
        _zscore,
    ),
    "scatter_mean": Case(
        dict(numEdges=1000000, numNodes=50000, numFeatures=64),
        dict(numEdges=1013, numNodes=301, numFeatures=19),
        lambda d, numEdges, numNodes, numFeatures: dict(
            messages=normal(d, numEdges, numFeatures),
            target=_ids(d, numNodes, numEdges),
            nodes=blank(d, numNodes, numFeatures),
            degree=blank(d, numNodes, dtype=torch.int32),
            numEdges=numEdges,
            numNodes=numNodes,
            numFeatures=numFeatures,
        ),
        _scatter_mean,
    ),
    "focal_loss": Case(
        dict(anchors=300000, num_classes=80),
        dict(anchors=301, num_classes=21),
        lambda d, anchors, num_classes: dict(
            logits=2 * normal(d, anchors, num_classes),
            targets=(uniform(d, anchors, num_classes) < 0.1).float(),
            loss=blank(d, 1),
            anchors=anchors,
            num_classes=num_classes,
            alpha=0.25,
            gamma=2.0,
        ),
        _focal,
        tolerance=2e-4,
    ),
}
