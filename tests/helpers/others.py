"""Tiny Stable Diffusion, SDXL, Flux Fill and Kandinsky pipelines with random weights."""

import diffusers
import torch
import transformers


def _text(kind=transformers.CLIPTextModel):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    return kind(transformers.CLIPTextConfig(**sizes, vocab_size=60, projection_dim=16, bos_token_id=0, eos_token_id=1))


def _tokenizer():
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=16)


def _vae(**options):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return diffusers.AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=4, **blocks, **options)


def _unet(**options):
    blocks = {"down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"]}
    blocks["up_block_types"] = ["CrossAttnUpBlock2D", "UpBlock2D"]
    sizes = {"block_out_channels": [8, 16], "layers_per_block": 1, "norm_num_groups": 4, "attention_head_dim": 2}
    return diffusers.UNet2DConditionModel(sample_size=24, **blocks, **sizes, **options)


def _quiet(pipe):
    pipe.set_progress_bar_config(disable=True)
    return pipe


def stable_diffusion():
    torch.manual_seed(0)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    parts = _vae(), _text(), _tokenizer(), _unet(in_channels=9, cross_attention_dim=16), scheduler
    return _quiet(diffusers.StableDiffusionInpaintPipeline(*parts, None, None, requires_safety_checker=False))


def sdxl():
    torch.manual_seed(0)
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    unet = _unet(cross_attention_dim=32, projection_class_embeddings_input_dim=64, **added)
    texts = _text(), _text(transformers.CLIPTextModelWithProjection), _tokenizer(), _tokenizer()
    scheduler = diffusers.EulerDiscreteScheduler(steps_offset=1)
    return _quiet(diffusers.StableDiffusionXLInpaintPipeline(_vae(), *texts, unet, scheduler))


def kandinsky():
    """Its prior, and the decoder that inpaints from what the prior makes of a prompt."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    vision = transformers.CLIPVisionConfig(**sizes, projection_dim=16, image_size=16, patch_size=8)
    prior = diffusers.KandinskyV22PriorPipeline(
        diffusers.PriorTransformer(2, 8, num_layers=1, embedding_dim=16, num_embeddings=16),
        transformers.CLIPVisionModelWithProjection(vision),
        _text(transformers.CLIPTextModelWithProjection),
        _tokenizer(),
        diffusers.UnCLIPScheduler(prediction_type="sample"),
        transformers.CLIPImageProcessorPil(),
    )
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "mid_block_type": None}
    images = {"addition_embed_type": "image", "encoder_hid_dim": 16, "encoder_hid_dim_type": "image_proj"}
    small = {"norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(64, 9, 8, block_out_channels=[8], **blocks, **images, **small)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    movq = diffusers.VQModel(block_out_channels=[4] * 4, latent_channels=4, **blocks, **small)
    return prior, diffusers.KandinskyV22InpaintPipeline(unet, diffusers.DDPMScheduler(), movq)


def flux_fill():
    torch.manual_seed(0)
    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16, "num_attention_heads": 1}
    sizes |= {"joint_attention_dim": 16, "pooled_projection_dim": 16, "axes_dims_rope": [4, 4, 8]}
    transformer = diffusers.FluxTransformer2DModel(in_channels=32, out_channels=8, guidance_embeds=True, **sizes)
    t5 = transformers.T5EncoderModel(transformers.T5Config(vocab_size=60, d_model=16, d_kv=8, d_ff=16, num_layers=1))
    vae, scheduler = _vae(latent_channels=2, shift_factor=0.1), diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = diffusers.FluxFillPipeline(scheduler, vae, _text(), _tokenizer(), t5.eval(), _tokenizer(), transformer)
    pipe.default_sample_size = 24
    return _quiet(pipe)
